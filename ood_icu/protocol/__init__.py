"""Environments, splits and scenarios: which stays do what, as indices only."""
