# @package _global_
# Train on the training environments, and stop on the validation environments.
scenario: erm
