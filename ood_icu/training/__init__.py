"""Fitting models: a `Job` goes in, and a `Model` or a `Failure` comes out."""
