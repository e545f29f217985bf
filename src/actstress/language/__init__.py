"""Pretrained language models: loading, generation, feed-forward sites and loops."""
