"""Metrics, defences, and the fast runner for the pipeline's stacked MLPs."""
