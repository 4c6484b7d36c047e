data:
  _target_: ood_icu.data.synthetic.Synthetic
  sites: 4
  stays: 1500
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
sampling: imbalanced
model:
  name: logistic
  target: ood_icu.models.logistic.Logistic
  options:
    penalties:
    - 1
    - 10
    - 100
    - 1000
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
selection: independent
ranking:
  measure: auroc
  threshold: 0.2
intervals:
  method: small_sample
  draws: 500
trainer:
  max_epochs: 100
  patience: 7
study:
  scenarios:
  - erm
  - ermid
  - merged
  samplings:
  - imbalanced
  - resampled
  models:
  - name: logistic
    target: ood_icu.models.logistic.Logistic
    options:
      penalties:
      - 1
      - 10
      - 100
      - 1000
    batch_size: 8
    learning_rate: 0.001
  algorithms:
  - name: erm
    target: ood_icu.training.objectives.erm.ERM
    options: {}
    strengths:
    - 0.0
    environments: 0
  seeds:
  - 0
  - 1
  local_curve: true
  paper_splits: false
