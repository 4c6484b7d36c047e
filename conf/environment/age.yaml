# Deciles of age.
by: age
min_stays: 50
