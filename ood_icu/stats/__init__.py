"""Statistics: arrays in, numbers out, no torch."""
