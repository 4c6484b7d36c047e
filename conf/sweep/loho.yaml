# @package _global_
# train -m +sweep=loho: one job for each environment of the data.
hydra:
  sweeper:
    params:
      holdout: ${ood_icu.environments:}
