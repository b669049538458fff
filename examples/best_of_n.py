"""A loss of one's own: draw several outputs, and train on the one with the highest reward.

seqlab train --init_from=RUN --loss=examples.best_of_n --loss.samples=4 --workdir=RUN2
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from seqlab.contracts.batch import Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model, take_hypotheses
from seqlab.losses.configs import SamplingConfig
from seqlab.losses.likelihood import predict, token_log_probs, total_penalty
from seqlab.losses.rollouts import draw_samples, dropout_keys, mixed_in_cross_entropy, sample_statistics


@dataclass(frozen=True)
class BestOfN(SurrogateLoss):
    config: SamplingConfig
    context: LossContext

    def draw(self, model: Model, state: LossState, batch: Batch, keys: Array, step: Array) -> Array:
        """No gradient passes through here."""
        samples = draw_samples(model, batch, keys, self.config)  # [B, K, T]
        rewards = self.context.reward(samples, batch.references)  # [B, K]
        return take_hypotheses(samples, jnp.argmax(rewards, axis=1, keepdims=True))

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Array, step: Array, drawn: Array
    ) -> Surrogate:
        """Returns sums. The trainer adds them up over devices, and divides the gradient by the weight."""
        prediction = predict(model, batch, drawn, dropout_keys(keys, self.config))
        total = -token_log_probs(prediction.scores, drawn).sum() + total_penalty(prediction, batch.real)
        total += mixed_in_cross_entropy(model, batch, keys, self.config)
        sources = batch.real.sum(dtype=float)
        statistics = sample_statistics(drawn, prediction.scores, self.context.reward(drawn, batch.references))
        return Surrogate(total, sources, {"loss": Mean(total, sources), **statistics})


@dataclass(frozen=True)
class BestOfNConfig(SamplingConfig):
    """Its fields are the --loss.* flags. This one inherits --loss.samples, --loss.temperature and the rest."""

    estimator = BestOfN
