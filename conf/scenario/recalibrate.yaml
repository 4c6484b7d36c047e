# @package _global_
# Refit ERM's scores, by an intercept and a slope, on the test environments' own stays.
scenario: recalibrate
