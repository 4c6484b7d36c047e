"""The GRU's training step compiled for this CPU with Numba. Importing it loads or builds it."""
