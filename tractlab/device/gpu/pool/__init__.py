"""Pooling on GPUs: the strategies, and the rule that chooses among them."""
