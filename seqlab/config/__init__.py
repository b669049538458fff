"""Typed settings, one per flag. Nothing in this package imports JAX."""
