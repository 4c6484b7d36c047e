# Adam with decoupled weight decay. Its learning rate is model.learning_rate.
_target_: torch.optim.AdamW
weight_decay: 0.01
