defaults:
  - base
  - _self_
  - environment: site # these two come before data, which may choose other defaults
  - model: small
  - data: synthetic
  - scenario: erm
  - sampling: imbalanced
  - algorithm: erm
  - optimizer: adam
  - scheduler: none
  - loss: cross_entropy
  - callbacks: none
  - logger: wandb
  - experiment: null
  - launcher: null

model:
  masks: false # also give it whether each hourly feature was measured, and the hours since
