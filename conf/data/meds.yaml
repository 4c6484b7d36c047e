# A dataset in the Medical Event Data Standard, with a file of labels (docs/reference/meds.md).
_target_: ood_icu.data.meds.source.Meds
root: null # the folder that holds data/, or a list of them, which are then the sites
labels: null # a file or a folder; with several roots, one for each or one path inside each
site: null # a column, or the prefix of a code; null is site_id_columns, or else ICU_ADMISSION
hours: null # before each prediction_time; null is 24

codes: {} # features by name, as in '+data.codes.heart_rate=[LAB//220045//bpm]'
features: null # further codes: how many of the commonest, all, or a list; null is 50 without `codes`
static: null # null is age and gender; each is a column, or the prefix of a code
attributes: [] # of sites, found in the same way
categorical: []
ranges: {}
normals: {}
convert: null # other units, as in [[glucose,North,18]]; leave the site out for all sites
drop: null # a site's values of a feature, as in [[glucose,North]]
max_dropped: ${max_dropped}
accept: ${accept}
min_stays: ${privacy.min_stays}
