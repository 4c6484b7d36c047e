# Weights & Biases (docs/reference/wandb.md). Offline runs go to wandb/ in the output folder.
mode: offline # or online, after `wandb login`
project: ood_icu
entity: null # your default user or team
group: null # one for each study, or for each sweep of train
