"""Training and scoring run configurations: `run`, `sweep` and `compare`."""
