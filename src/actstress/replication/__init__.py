"""The source article's claims, published figures and settings."""
