"""Compiled search over the outputs of a stepwise model."""
