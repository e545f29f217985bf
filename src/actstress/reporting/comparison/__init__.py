"""The report on several results, for `sweep` and `compare`."""
