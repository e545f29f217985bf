"""Auditing a pretrained model: layer ranking, bit flips, mixed precision and clamping."""
