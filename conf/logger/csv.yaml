# Each model's learning curve as lightning_logs/NAME/version_0/metrics.csv.
_target_: pytorch_lightning.loggers.CSVLogger
save_dir: null # the output folder
