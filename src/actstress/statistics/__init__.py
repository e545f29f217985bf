"""Confidence intervals, paired tests and verdicts, computed from scores."""
