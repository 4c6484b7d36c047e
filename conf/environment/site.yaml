# Each hospital or unit.
by: site
min_stays: 50
