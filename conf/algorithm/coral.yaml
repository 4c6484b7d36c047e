# Correlation alignment of the features.
_target_: ood_icu.training.objectives.coral.CORAL
strengths: [0.1, 1, 10] # the penalty's weight; the best on validation is kept
environments: 4 # at most, each giving one batch a step
