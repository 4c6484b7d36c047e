# Deciles of age.
by: age
