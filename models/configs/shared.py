"""The flags that several architectures have in common."""

import re
from dataclasses import dataclass
from typing import ClassVar

from seqlab.config.options import option
from seqlab.config.schema import ModelConfig
from seqlab.errors import UserError

TINY_RUN = {"train.steps": 200, "train.warmup_steps": 20, "train.learning_rate": 1e-2, "train.buckets": 1}
HEARING = ("model.stack", "model.ctc_weight", "decode.ctc_weight")  # the flags that are only for audio


def check_heads(width: int, heads: int) -> None:
    if width % heads or width % 2:
        raise UserError(f"--model.width={width} must be even and a multiple of --model.heads={heads}.")


def triples(flag: str, groups: tuple[str, ...], form: str) -> list[tuple[int, ...]]:
    """The numbers of a flag like --model.encoder=4x256x3,1x512x1."""
    if not groups or not all(re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*){2}", group) for group in groups):
        raise UserError(f"--model.{flag}={','.join(groups)}: expected {form}.")
    return [tuple(map(int, group.split("x"))) for group in groups]


@dataclass(frozen=True)
class TextConfig(ModelConfig):
    tie_embeddings: bool = option(True, "One matrix for inputs and outputs, and for the source under one vocabulary.")


@dataclass(frozen=True)
class HearingConfig(TextConfig):
    """Of a model that can read audio."""

    free: ClassVar[tuple[str, ...]] = ("model.dropout", "model.ctc_weight")

    stack: int = option(4, "Frames of audio that the encoder reads as one.", at_least=1, at_most=16)
    ctc_weight: float = option(1.0, "Of a CTC loss on the encoder, which small corpora need; 0 for none.", at_least=0)

    def unused(self) -> tuple[str, ...]:
        return () if self.ctc_weight else super().unused()
