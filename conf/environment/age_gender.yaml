# Deciles of age within each gender.
by: age_gender
