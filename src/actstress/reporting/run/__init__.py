"""The report on a single run."""
