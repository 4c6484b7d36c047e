"""The tables that the statistics make of predictions and cohorts. No torch."""
