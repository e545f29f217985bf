"""The report writer, tables, figures, and the pages of `run`, `sweep` and `compare`."""
