# Your own tables, or a folder that `prepare` wrote (docs/reference/cohorts.md).
_target_: ood_icu.data.table.source.Tables
root: null
stays: null # a row for each stay; null is stays.* in root
measurements: null # wide or long; null is hours.* or measurements.* in root, if there is one
site_table: null # more columns for each stay, such as its site
hospital_table: null # more columns for each hospital, joined on columns.hospital_id

features: paper # or all that the measurements have
hourly: null # your list of features; null is those of the paper's that the table has
static: null
attributes: null # of sites; null is those of region, beds and teaching that the tables have
categorical: [] # which of your own features are categories
ranges: {} # +data.ranges.lactate=[0,30]
normals: {} # +data.normals.lactate=1; otherwise the training mean
convert: null # other units, as in [[glucose,North,18]]; leave the site out for all sites
drop: null # a site's values of a feature, as in [[glucose,North]]
tasks: {} # the column of a label, as in +data.tasks.sepsis=sep3; by default the task's own name

hours: null # how many to keep; null is 48
time_unit: ${time_unit} # of the measurements' times; null takes it from the column's name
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

columns: # each name as your tables spell it; an hourly feature may have a list
  stay_id: stay_id
  patient_id: patient_id # or another usual name; keeps a patient's stays together
  site: site
  label: label # for task=mortality
  long_stay: long_stay # for task=long_stay
  follow_up: null # with `horizon`: the time to the event, or to the last contact
  time: hour # since admission, or a date and time if `admission` is set
  admission: null
  discharge: null # stays that end before the last hour are left out
  date: null # of each stay; the months whose outcomes are still arriving are left out
  feature: feature # these two make a table long
  value: value
  site_table_id: stay_id
  hospital_id: hospital_id
  region: region
  beds: beds
  teaching: teaching
  age: age
  gender: gender
  height: height
  weight: weight
  diagnosis: diagnosis
  heart_rate: heart_rate
  map: map
  diastolic_bp: diastolic_bp
  systolic_bp: systolic_bp
  spo2: spo2
  respiratory_rate: respiratory_rate
  temperature: temperature
  glucose: glucose
  fio2: fio2
  ph: ph
  gcs_total: gcs_total
  gcs_eyes: gcs_eyes
  gcs_motor: gcs_motor
  gcs_verbal: gcs_verbal
