"""Kernels for the first layer of `StackedMLP`, which accounts for most of its arithmetic."""
