"""Plotting functions, and the style that they share."""
