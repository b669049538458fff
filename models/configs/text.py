"""What the models of text have in common."""

from dataclasses import dataclass

from seqlab.config.options import option
from seqlab.config.schema import ModelConfig

TINY_RUN = {"train.steps": 200, "train.warmup_steps": 20, "train.learning_rate": 1e-2, "train.buckets": 1}


@dataclass(frozen=True)
class TextConfig(ModelConfig):
    tie_embeddings: bool = option(True, "One matrix for inputs and outputs, and for the source under one vocabulary.")
