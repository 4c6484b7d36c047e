"""A cohort from the user's own tables, for both `data=table` and `Cohort.from_frames`."""
