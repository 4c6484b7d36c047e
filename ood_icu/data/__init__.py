"""Sources of cohorts, each in the module or folder that its `_target_` names.

They share `reading/`, which reads tables, and `cohort/`. An audit reads `predictions/` instead.
"""
