"""`Predictions`: any model's scores and outcomes, and how they are read."""
