# Ridge logistic regression on each feature's minimum, maximum, mean and last value.
_target_: ood_icu.models.logistic.Logistic
penalties: [1, 10, 100, 1000] # the best on validation is kept
