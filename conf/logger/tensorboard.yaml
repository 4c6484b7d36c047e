# Each model's learning curve as a run under lightning_logs/. Needs the tensorboard extra.
_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null # the output folder
default_hp_metric: false
