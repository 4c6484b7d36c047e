# Your own tables, CSV or Parquet, or a folder that `prepare` wrote (docs/data.md).
_target_: ood_icu.data.table.source.Tables
root: null
stays: null # a row for each stay; null is stays.* in root
measurements: null # wide or long; null is hours.* or measurements.* in root
site_table: null # more columns for each stay, such as its site
hospital_table: null # more columns for each hospital, joined on columns.hospital_id

hourly: null # your list of features; null is those of the paper's that the table has
static: null
attributes: null # of sites; null is those of region, beds and teaching that the tables have
categorical: [] # which of your own features are categories
ranges: {} # +data.ranges.lactate=[0,30]
normals: {} # +data.normals.lactate=1; otherwise the training mean

hours: null # how many to keep, at most 48; null is 48
time_unit: null # seconds, minutes, hours or days; null takes it from the column's name
time_format: null # of dates that are not ISO 8601, such as '%d/%m/%Y %H:%M'

columns: # each name as your tables spell it
  stay_id: stay_id
  patient_id: patient_id # optional; keeps a patient's stays together
  site: site
  label: label # for task=mortality
  long_stay: long_stay # for task=long_stay
  time: hour # since admission, or a date and time if `admission` is set
  admission: null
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
