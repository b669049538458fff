"""How a trained model is decoded. A loss that changes what the scores mean supplies its own rule."""

from dataclasses import dataclass
from typing import ClassVar

from jaxtyping import PyTree

from seqlab.config.schema import DecodeConfig
from seqlab.decoding.beam import LastScore, LogProbability, Ranking
from seqlab.decoding.steering import actor
from seqlab.decoding.stepper import Steer


@dataclass(frozen=True)
class Rule:
    """Scores are logits, and a hypothesis is ranked by its log-probability."""

    probabilistic: ClassVar[bool] = True

    def steers(self, weights: PyTree) -> list[Steer]:
        """`weights` are what the loss keeps under "decoding"."""
        return []

    def ranking(self, options: DecodeConfig) -> Ranking:
        return LogProbability(options.length_penalty, options.coverage_penalty)


@dataclass(frozen=True)
class RawScoreRule(Rule):
    """After beam-search optimisation: no softmax, and no sum over steps."""

    probabilistic: ClassVar[bool] = False

    def ranking(self, options: DecodeConfig) -> Ranking:
        return LastScore()


@dataclass(frozen=True)
class ActorRule(Rule):
    def steers(self, weights: PyTree) -> list[Steer]:
        return [actor(weights)]
