# @package _global_
# As many training stays as ERMID has, drawn from each environment in proportion.
sampling: resampled
