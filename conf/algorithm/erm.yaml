# Empirical risk minimisation.
_target_: ood_icu.training.objectives.erm.ERM
strengths: [0]
environments: 0 # pool the stays; 4 draws batches as the other algorithms do
