"""`data=table`: finds the files of a user's tables, which `cohort/from_tables/` then reads."""
