"""The `Cohort`: stays and their hourly measurements, which every source reads into."""
