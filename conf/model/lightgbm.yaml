# Boosted trees on each feature's minimum, maximum, mean and last value. Needs the lightgbm extra.
_target_: ood_icu.models.boosting.LightGbm
rounds: 1000
patience: 50
parameters:
  learning_rate: 0.03
  num_leaves: 15
  min_data_in_leaf: 20
  feature_fraction: 0.5
  bagging_fraction: 0.8
  bagging_freq: 1
