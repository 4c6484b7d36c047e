# @package _global_
# Death in hospital.
task: mortality
