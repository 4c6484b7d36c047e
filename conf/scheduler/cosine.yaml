# The learning rate falls along half a cosine, to zero at the last epoch allowed.
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ${trainer.max_epochs}
