"""Is the model better than its rivals? They are named in `columns.score` or `rivals`."""
