"""Reading tables: each format of file, each kind of column, and the ledger of rows left out."""
