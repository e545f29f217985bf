"""The research studies: their jobs, analyses and reports. Not part of the wheel."""
