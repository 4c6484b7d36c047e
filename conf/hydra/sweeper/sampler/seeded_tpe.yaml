# Optuna's default sampler, with a seed so that a search can be repeated.
defaults:
  - tpe
seed: 0
