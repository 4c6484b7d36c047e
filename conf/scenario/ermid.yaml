# @package _global_
# Train and stop on the test environments' own stays.
scenario: ermid
