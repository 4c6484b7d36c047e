defaults:
  - _self_
  - environment: site # these two come before data, which may choose other defaults
  - model: small
  - data: synthetic
  - scenario: erm
  - sampling: imbalanced
  - algorithm: erm
  - optimizer: adam
  - scheduler: none
  - loss: cross_entropy
  - callbacks: none
  - logger: wandb
  - experiment: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: mortality # or long_stay, or any label that the source has (docs/data.md)
seed: 0 # of the weights, the batches and resampling
paper: false # whether a source applies the paper's own cohort rules

holdout: null # one environment to test on; all the others train
split:
  file: null # a split.yaml
  test: []
  val: []
  seed: 0 # of the 70/10/20 division of stays within each environment

selection: independent # or paper: rank on the very stays that the scenarios are tested on
ranking:
  measure: auroc # Algorithm 1's P: auroc, auprc or brier
  threshold: 0.2 # its T: the share of environments that become candidates
intervals:
  method: small_sample # or percentile, the paper's bootstrap
  draws: 500
tolerance: # a smaller difference is never flagged
  auroc: 0.05 # below the typical site's
  odds: 1.25 # a factor on the odds of the outcome, and on the calibration slope
privacy:
  min_stays: 10 # a site or group with fewer patients shows no count and no figure

study:
  scenarios: [erm, ermid, merged]
  samplings: [imbalanced, resampled]
  models: [] # none listed: the one that `model` names
  rivals: [] # other models to leave each site out for, and compare: [lightgbm]
  algorithms: [erm]
  seeds: [0, 1, 2]
  local_curve: null # null draws it if the scenarios include finetune or recalibrate
  paper_splits: false # also Appendix A.1's split (on eICU) and Appendix D.3's
  transfer: false # also train on each environment alone, and test on every other

shard: # loho trains only every count-th fold, from index
  index: null
  count: 1

model:
  masks: false # also give it whether each hourly feature was measured, and the hours since
tune: {} # settings to choose among on validation stays: '+tune.learning_rate=[0.001,0.01]'

trainer: # add any other argument of Lightning's Trainer with +trainer.NAME=VALUE
  max_epochs: 100
  patience: 7
  gradient_clip_val: null
  accelerator: auto # or cpu, gpu
  kernel: auto # or torch, triton; stock trains on the plain LightningModule
  gpu: null # which one; by default the first, and for the jobs of a multirun each in turn
  threads: null # all cores
  width: null # models trained at once; chosen from the memory that is free

# reading any table (docs/tables.md)
encoding: null # null is UTF-8
missing: [] # values that mean "not known", such as [-1]
event: [] # the values of a label that count as 1, such as [EXPIRED]
non_event: []
time_format: null # of dates that are not ISO 8601, such as '%d/%m/%Y %H:%M'
accept: [] # features whose odd-looking values are right
outcome: null # in words, for the page; null takes the task's

# audit and summarise
predictions: null
summaries: null # in place of predictions: a folder of what summarise wrote
columns:
  site: site # null takes all rows for one site's
  label: label
  score: score # or a list, of which the first is judged
  patient: null
  time: null
by: [] # columns to form subgroups by
bands: {} # where to cut a number among them: '+bands.age=[50,65,80]'
period: null # of columns.time: month, quarter or year; null chooses by the dates
site_table: null # a table of ids and their sites, for predictions that have none
scale: null # of the scores: probability, percent, logit or points
reference: []
threshold: null # the risk from which the model alerts; loho and study take it too

# report and predict
run: null
unmeasured: []
trust: [] # modules outside ood_icu that a model may load

out: null # a dated folder under outputs/, or under multirun/ for a sweep
store: outputs/store

hydra:
  output_subdir: null # an output folder holds its own resolved config
  run:
    dir: ${ood_icu.folder:${out},outputs/${now:%Y-%m-%d/%H-%M-%S.%f}}
  sweep:
    dir: ${ood_icu.folder:${out},multirun/${now:%Y-%m-%d/%H-%M-%S.%f}}
    subdir: ${hydra.job.num}
  callbacks:
    sweep_table:
      _target_: ood_icu.cli.sweeps.NoteFolder
  job:
    name: ${ood_icu.command:}
  help:
    template: |
      ${ood_icu.description:}
      Choose one of a group with GROUP=NAME:

      $APP_CONFIG_GROUPS
      Set any key with KEY=VALUE; `--cfg job` lists them all with their values.
      Quote a name with spaces or accents twice: holdout="'Hôpital Nord'"
