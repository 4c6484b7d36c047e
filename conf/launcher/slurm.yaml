# @package _global_
# A sweep as a Slurm job array. The nodes must share `store`. Needs the launchers extra.
defaults:
  - override /hydra/launcher: submitit_slurm
hydra:
  launcher:
    partition: null
    cpus_per_task: 2
    mem_gb: 8
    timeout_min: 1440 # submitit's own limit is an hour
    max_num_timeout: 3 # requeue; the job carries on from its checkpoints
