# The learning rate is cut whenever the validation loss stops falling.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.5
patience: 2
