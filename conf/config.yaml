defaults:
  - keys # the default of every key in docs/reference/keys.md, from ood_icu/config/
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

model:
  masks: false # also give it whether each hourly feature was measured, and the hours since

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
