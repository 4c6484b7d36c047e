"""The process that a command runs in: its cores, its streams and its worker process."""
