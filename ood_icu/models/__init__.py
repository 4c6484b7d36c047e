"""Networks, their stacked forms and kernels, and the tabular baselines."""
