# @package _global_
# train -m +sweep=optuna: search for the best AUROC on validation stays. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: seeded_tpe
hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1 # trials at once, for a launcher to run side by side
