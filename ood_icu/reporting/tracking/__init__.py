"""Weights & Biases: a run for each model, a summary run for each study, and a dashboard."""
