"""The report of a result, drawn from its aggregates alone.

`page` orders the sections, and `export` writes the files. Each other module has one subject, such
as calibration or remedies, with its answers, figures and tables. `tracking` logs to W&B.
"""
