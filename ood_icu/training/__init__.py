"""Fitting models: the Lightning loop, its objectives, and the fit/predict boundary."""
