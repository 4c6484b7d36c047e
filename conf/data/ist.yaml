# @package _global_
# The International Stroke Trial: one row for each patient, in 466 hospitals (docs/reference/sources.md).
defaults:
  - override /model: logistic

task: dead_or_dependent # at six months
within: country

data:
  _target_: ood_icu.data.table.source.Tables
  name: ist
  root: null # a folder with the file, gzipped or not; null downloads it
  stays: IST_corrected.csv
  url: https://datashare.ed.ac.uk/bitstream/handle/10283/124/
  cache: null # where downloads are kept; null is the user's cache folder
  encoding: latin-1
  tasks:
    dead_or_dependent: {column: OCCODE, event: [1, 2], non_event: [3, 4]} # 0 and 9 are unknown
    death: {column: DIED, follow_up: TD} # by `horizon`, in days
  horizon: ${horizon}
  event: ${event}
  non_event: ${non_event}
  missing: ${missing}
  max_dropped: ${max_dropped}
  # Only what was known at randomisation. Most other columns come later, and would leak.
  static: [age, gender, RSBP, RDELAY, RCONSC, RSLEEP, RATRIAL, RVISINF, STYPE,
           RDEF1, RDEF2, RDEF3, RDEF4, RDEF5, RDEF6, RDEF7, RDEF8]
  attributes: [country]
  columns:
    site: HOSPNUM
    gender: SEX
