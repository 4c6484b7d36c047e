"""Sources, and the `Cohort` that each of them reads into."""
