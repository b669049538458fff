"""Sequence models and sequence-level losses in JAX. Importing this package does not import JAX."""

from seqlab.api import compare, diagnose, load, score, table, train
from seqlab.errors import UserError

__all__ = ["UserError", "compare", "diagnose", "load", "score", "table", "train"]
