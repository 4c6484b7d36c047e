# The paper's loss.
_target_: torch.nn.CrossEntropyLoss
