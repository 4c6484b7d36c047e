"""The eICU Collaborative Research Database, read from its raw tables."""
