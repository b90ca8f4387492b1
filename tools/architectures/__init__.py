"""Builds a tiny model of every causal language model in transformers, and checks it inside the block."""
