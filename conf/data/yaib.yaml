# A YAIB cohort folder: sta, dyn and outc. It names no sites, so you do (docs/reference/sources.md).
_target_: ood_icu.data.yaib.Yaib
root: null
stays: null # null is sta.parquet in root
measurements: null # null is dyn.parquet in root
site_table: null # a row for each stay, with its site; null reads the site from sta or outc
hospital_table: null # more columns for each hospital, joined on columns.hospital_id

features: paper # YAIB's concepts; all takes every column of dyn
hourly: null # null is those of YAIB's 48 concepts that dyn has
static: null # null is age, gender, height and weight
attributes: null # of sites; null is those of region, beds and teaching that the tables have
categorical: []
ranges: {}
normals: {}
convert: null # other units, as in [[glucose,North,18]]; leave the site out for all sites
drop: null # a site's values of a feature, as in [[glucose,North]]
tasks: {}
hours: null # null is as many as dyn has, at most 48
time_unit: ${time_unit} # needed only if `time` holds plain numbers
short_stays: refuse # if the end of charting gives the outcome away; or drop, or keep

# These follow the top-level keys.
encoding: ${encoding}
missing: ${missing}
event: ${event}
non_event: ${non_event}
time_format: ${time_format}
patient_ids: ${patient_ids}
max_dropped: ${max_dropped}
accept: ${accept}
min_stays: ${privacy.min_stays}
horizon: ${horizon}
competing: ${competing}

columns: # each name as the tables spell it
  site: site
  patient_id: patient_id # optional; keeps a patient's stays together
  site_table_id: stay_id
  hospital_id: hospital_id
  stay_id: stay_id
  time: time
  discharge: null # stays that end before the last hour are left out
  label: label # for task=mortality
  long_stay: long_stay # for task=long_stay
  follow_up: null # with `horizon`: the time to the event, or to the last contact
  gender: sex
  region: region
  beds: beds
  teaching: teaching
