"""What figures, tables and cards are drawn with. Nothing here knows of a result."""
