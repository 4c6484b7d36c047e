# A YAIB cohort folder: sta, dyn and outc. It names no sites, so you do (docs/data.md).
_target_: ood_icu.data.yaib.Yaib
root: null
stays: null # null is sta.parquet in root
measurements: null # null is dyn.parquet in root
site_table: null # a row for each stay, with its site; null reads the site from sta or outc
hospital_table: null # more columns for each hospital, joined on columns.hospital_id

hourly: null # null is those of YAIB's 48 concepts that dyn has
static: null # null is age, gender, height and weight
attributes: null # of sites; null is those of region, beds and teaching that the tables have
categorical: []
ranges: {}
normals: {}
hours: null # null is as many as dyn has, at most 48
time_unit: null # needed only if `time` holds plain numbers

columns: # each name as the tables spell it
  site: site
  patient_id: patient_id # optional; keeps a patient's stays together
  site_table_id: stay_id
  hospital_id: hospital_id
  stay_id: stay_id
  time: time
  label: label # for task=mortality
  long_stay: long_stay # for task=long_stay
  gender: sex
  region: region
  beds: beds
  teaching: teaching
