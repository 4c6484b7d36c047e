"""What is kept on disk: safe writes, output folders, and cached cohorts and models."""
