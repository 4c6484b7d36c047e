"""Algorithm 1 and what follows it: causes, remedies, transfer and the paper's scenarios."""
