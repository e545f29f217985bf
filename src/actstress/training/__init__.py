"""Training of all of an activation's seeds together."""
