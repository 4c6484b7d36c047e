# Variance risk extrapolation.
_target_: ood_icu.training.objectives.vrex.VREx
strengths: [1, 10, 100] # the penalty's weight; the best on validation is kept
environments: 4 # at most, each giving one batch a step
warm_up: 100 # steps before the penalty starts
