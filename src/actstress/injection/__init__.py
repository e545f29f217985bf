"""Fault injection into any model through hooks. `runner.py` defines the order of the steps."""
