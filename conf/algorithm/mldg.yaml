# Meta-learning for domain generalisation.
_target_: ood_icu.training.objectives.mldg.MLDG
strengths: [0.001, 0.01, 0.1] # the trial step's size; the best on validation is kept
environments: 4 # at most, each giving one batch a step
