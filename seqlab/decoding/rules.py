"""How a trained model is decoded. A loss that changes what the scores mean supplies its own rule."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PyTree

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import GLANCES, LIKELIEST, Source, Stream
from seqlab.decoding.beam import LastScore, LogProbability, Ranking
from seqlab.decoding.steering import actor
from seqlab.decoding.stepper import Steer


@dataclass(frozen=True)
class Rule:
    """Scores are logits, and a hypothesis is ranked by its log-probability."""

    probabilistic: ClassVar[bool] = True

    def prepare(self, source: Source) -> Source:
        return source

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


@dataclass(frozen=True)
class HardAttentionRule(Rule):
    """Each step looks at its likeliest region alone."""

    def prepare(self, source: Source) -> Source:
        lengths = next(iter(source.values())).lengths
        return {**source, GLANCES: Stream(jnp.full((len(lengths), 1), LIKELIEST), lengths)}
