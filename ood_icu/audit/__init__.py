"""From predictions to a summary of each site, through the door for privacy, to verdicts."""
