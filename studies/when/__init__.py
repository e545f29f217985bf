"""The study of when one activation is more robust than the other, and when a defence gains more."""
