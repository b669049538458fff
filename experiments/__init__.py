"""Experiments that chain several runs."""
