"""The study of what explains the gap, and of the article's claims 6 to 9."""
