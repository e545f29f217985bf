"""The study of degeneration in small character-level transformers, trained with each activation."""
