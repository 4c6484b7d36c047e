"""A cohort from the user's own tables: one of stays, and one of measurements."""
