"""The one reader of tables, whatever their format or size."""
