# Stop each model after this long, as days:hours:minutes:seconds, and keep its best epoch so far.
time_limit:
  _target_: pytorch_lightning.callbacks.Timer
  duration: "00:01:00:00"
  interval: epoch
