"""Each objective's flags and defaults. Kept apart from the estimators so that `--help` need not import JAX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqlab.config.options import option
from seqlab.config.schema import LossConfig

if TYPE_CHECKING:
    from seqlab.contracts.loss import Loss
    from seqlab.contracts.reward import Reward


@dataclass(frozen=True)
class XentConfig(LossConfig):
    label_smoothing: float = option(0.1, "The share of each target spread over all tokens.", at_least=0, below=1)

    def unused(self) -> tuple[str, ...]:
        return ("reward",)

    def build(self, reward: Reward) -> Loss:
        from seqlab.losses.xent import CrossEntropy

        return CrossEntropy(self)


@dataclass(frozen=True)
class ReinforceConfig(LossConfig):
    samples: int = option(8, "Samples per source.", at_least=2)
    temperature: float = option(0.7, "The policy is softmax(scores / temperature), in sampling and scoring.", above=0)
    dropout: bool = option(False, "Keep dropout on, with the same masks in sampling and scoring.")
    length_ratio: float = option(1.25, "A sample is cut at this multiple of its reference's length.", at_least=1)

    @classmethod
    def defaults(cls, scratch: Mapping[str, Any], warm: bool) -> Mapping[str, Any]:
        fewer_sources = {"train.batch_tokens": max(1, scratch["train.batch_tokens"] // 4)}
        return fewer_sources | (cls.fine_tuning(scratch, rate_share=0.05) if warm else {})

    def unused(self) -> tuple[str, ...]:
        return () if self.dropout else ("model.dropout",)

    def build(self, reward: Reward) -> Loss:
        from seqlab.losses.reinforce import Reinforce

        return Reinforce(self, reward)
