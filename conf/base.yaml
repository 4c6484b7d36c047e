# What config.yaml here shares with the config.yaml of every output folder.
defaults:
  - keys # the default of every key in docs/reference/keys.md, from ood_icu/config/
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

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
