"""Figures, tables, the report page and W&B, all drawn from results."""
