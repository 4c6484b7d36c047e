"""A finished run: saving it, opening it in any stored format, and applying its corrections."""
