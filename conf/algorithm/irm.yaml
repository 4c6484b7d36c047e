# Invariant risk minimisation.
_target_: ood_icu.training.objectives.irm.IRM
strengths: [10, 100, 1000] # the penalty's weight; the best on validation is kept
environments: 4 # at most, each giving one batch a step
warm_up: 100 # steps before the penalty starts
smoothing: 0.99 # of the running mean in the penalty; 0 is the plain one-batch penalty
