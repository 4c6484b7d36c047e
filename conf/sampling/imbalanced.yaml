# @package _global_
# Every training stay that the scenario allows.
sampling: imbalanced
