# @package _global_
# The open demo of eICU. It has about ten patients a hospital, so it runs by region.
defaults:
  - override /environment: region

data:
  _target_: ood_icu.data.eicu.demo.EicuDemo
  root: null # null downloads the tables
  tables: [nurseCharting, lab] # also vitalPeriodic, vitalAperiodic, respiratoryCharting
  paper_cohort: ${paper}
  url: https://physionet.org/files/eicu-crd-demo/2.0.1/
  cache: null # where downloads are kept; null is the user's cache folder
  hours: null # null is 48; a stay must last this long
  features: paper # or all, or a list (docs/reference/cohorts.md)
  min_stays: ${privacy.min_stays}
  horizon: ${horizon} # for task=long_stay, in days; null is 7
