"""From predictions to a summary of each site, and from those to verdicts."""
