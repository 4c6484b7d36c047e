# @package _global_
# Train and stop on all environments.
scenario: merged
