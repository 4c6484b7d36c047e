"""Find the hospitals where a clinical model does worse, and whether local data fixes it."""
