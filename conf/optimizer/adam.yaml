# The paper's optimiser. Its learning rate is model.learning_rate.
_target_: torch.optim.Adam
weight_decay: 0.0
