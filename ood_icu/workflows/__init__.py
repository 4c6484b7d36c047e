"""Each command as a plain typed function, for use from a notebook."""
