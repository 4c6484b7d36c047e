# Group distributionally robust optimisation.
_target_: ood_icu.training.objectives.groupdro.GroupDRO
strengths: [0.001, 0.01, 0.1] # how fast weight shifts; the best on validation is kept
environments: 4 # at most, each giving one batch a step
