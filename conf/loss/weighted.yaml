# Cross-entropy with class weights. Calibration puts the level of risk right afterwards.
_target_: torch.nn.CrossEntropyLoss
weight: balanced # or those of non-events and events, such as [1, 5]
