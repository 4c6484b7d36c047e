# @package _global_
# Sepsis in open ICU stays from two hospital systems, A and B (docs/reference/sources.md).
task: sepsis

data:
  _target_: ood_icu.data.physionet2019.PhysioNet2019
  root: null # holds training_setA and training_setB, as folders or archives
  hours: null # the landmark; null is 12
  features: all # or paper, or a list (docs/reference/cohorts.md)
