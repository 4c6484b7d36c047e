data:
  _target_: ood_icu.data.synthetic.Synthetic
  sites: 4
  stays: 600
  seed: 0
  shift: 1.0
task: mortality
environment:
  by: site
  min_stays: 50
holdout: null
split:
  file: null
  test: []
  val: []
  seed: 0
scenario: erm
sampling: imbalanced
model:
  name: small
  target: ood_icu.models.gru.Gru
  options:
    layers: 1
    hidden: 4
    embedding: 2
  batch_size: 8
  learning_rate: 0.001
algorithm:
  name: erm
  target: ood_icu.training.objectives.erm.ERM
  options: {}
  strengths:
  - 0.0
  environments: 0
seed: 0
intervals:
  method: small_sample
  draws: 500
trainer:
  max_epochs: 1
  patience: 7
