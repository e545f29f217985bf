"""Shared utilities: errors, schemas, random generators, devices and atomic writes."""
