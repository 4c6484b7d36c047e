# @package _global_
# Train ERM's weights on, with the test environments' own stays.
scenario: finetune
