"""Objectives, each with its own gradient estimator."""
