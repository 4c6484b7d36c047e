"""The stack: many of the paper's GRUs trained side by side, to the plain module's weights."""
