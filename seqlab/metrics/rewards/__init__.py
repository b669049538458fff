"""Rewards: pure JAX functions of padded tokens."""
