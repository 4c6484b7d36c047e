# @package _global_
# A sweep's jobs side by side on this machine, one to a core. Needs the launchers extra.
defaults:
  - override /hydra/launcher: joblib
trainer:
  threads: 1
