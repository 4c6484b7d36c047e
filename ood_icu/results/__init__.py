"""The store that commands share, and the output folder that each one writes."""
