# @package _global_
# Over 7 days in the unit (eICU), or over 14 days in hospital (PhysioNet 2012).
task: long_stay
