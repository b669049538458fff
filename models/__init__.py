"""Architectures, as pure Flax Linen modules."""
