# @package _global_
# The model to hand over: it trains on every site's stays, and so has no test figure.
scenario: final
