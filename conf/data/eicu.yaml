# The eICU Collaborative Research Database, from PhysioNet's files (docs/reference/eicu.md).
_target_: ood_icu.data.eicu.source.Eicu
root: null # the folder with patient, hospital and the tables, as .csv.gz, .csv or .parquet
tables: [nurseCharting, lab] # also vitalPeriodic, vitalAperiodic, respiratoryCharting
paper_cohort: ${paper} # the paper's own cohort rules
hours: null # null is 48; a stay must last this long
features: paper # or all, or a list (docs/reference/cohorts.md)
min_stays: ${privacy.min_stays}
horizon: ${horizon} # for task=long_stay, in days; null is 7
