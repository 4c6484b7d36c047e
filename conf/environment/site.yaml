# Each hospital or unit.
by: site
