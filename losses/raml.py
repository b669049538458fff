"""Reward-augmented maximum likelihood (Norouzi et al. 2016), per token of the gold target.

    L = −E_{y ~ q} log p(y | x),  q(y) ∝ exp(r(y) / τ)

Fresh targets are drawn at every update, and serve as both inputs and labels. Published temperatures assume that r is
first multiplied by 1 + ln v, which offsets the v ways to make each edit; --loss.scaling=plain leaves that out.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import EOS, PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.losses.configs import RamlConfig
from seqlab.losses.edits import edit_sample, hamming_sample
from seqlab.losses.enumeration import every_output, plain_cross_entropy
from seqlab.losses.likelihood import predict, smoothed_nll, total_penalty
from seqlab.losses.rollouts import sample_statistics


@dataclass(frozen=True)
class RewardAugmented(SurrogateLoss):
    config: RamlConfig
    context: LossContext

    @property
    def ordinary(self) -> int:
        return self.context.vocabulary_size - (EOS + 1)

    @property
    def edit_cost(self) -> float:
        return (1 + math.log(self.ordinary) if self.config.scaling == "published" else 1) / self.config.temperature

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Int[Array, "B K T"]:
        def sample(key: Key[Array, ""], target: Int[Array, " T"]) -> Array:
            if self.config.sampler == "edit":
                return edit_sample(key, target, self.ordinary, -self.edit_cost, self.config.insertions)
            return hamming_sample(key, target, self.ordinary, -self.edit_cost)

        count = self.config.samples if self.config.sampler == "importance" else 1
        return jax.vmap(jax.vmap(sample, (0, None)))(branch(keys, "targets", count), batch.target)

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Int[Array, "B K T"],
    ) -> Surrogate:
        prediction = predict(model, batch, drawn, keys)
        losses = smoothed_nll(prediction.scores, drawn, self.config.label_smoothing).sum(axis=-1)
        total = (self.importance_weights(batch, drawn) * losses).sum() + total_penalty(prediction, batch.real)
        loss = Mean(total, (batch.target != PAD).sum(dtype=float))
        statistics = sample_statistics(drawn, prediction.scores, self.context.reward(drawn, batch.references))
        return Surrogate(total, loss.size, {"loss": loss, **statistics})

    def importance_weights(self, batch: Batch, drawn: Int[Array, "B K T"]) -> Float[Array, "B K"]:
        """q over the Hamming proposal, self-normalised, which is biased at any finite number of samples."""
        if self.config.sampler != "importance":
            return jnp.ones(drawn.shape[:2])
        return jax.nn.softmax(self._log_payoff(batch, drawn) - self._log_proposal(batch, drawn))

    def exact_objective(
        self, model: Model, state: LossState, batch: Batch, step: Int[Array, ""]
    ) -> Float[Array, ""] | None:
        if self.config.sampler == "edit":
            return None  # it draws scripts, and so follows no distribution that is defined on strings
        outputs = every_output(len(batch.ids), self.context.vocabulary_size, batch.target.shape[1])
        as_long = ((outputs == EOS) == (batch.target[:, None] == EOS)).all(axis=-1)
        log_q = self._log_payoff if self.config.sampler == "importance" else self._log_proposal
        q = jax.nn.softmax(log_q(batch, outputs), where=as_long)
        return (q * plain_cross_entropy(model, batch, outputs, self.config.label_smoothing).sum(axis=-1)).sum()

    def _log_proposal(self, batch: Batch, tokens: Int[Array, "B K T"]) -> Float[Array, "B K"]:
        return -self.edit_cost * (tokens != batch.target[:, None]).sum(axis=-1)

    def _log_payoff(self, batch: Batch, tokens: Int[Array, "B K T"]) -> Float[Array, "B K"]:
        rewards = self.context.reward(tokens, batch.references)
        if self.config.scaling == "plain":
            return self.edit_cost * rewards
        # Published temperatures are per edit. So a reward is measured in edits: deleting all m tokens loses m.
        extremes = jnp.stack([batch.target, jnp.full_like(batch.target, PAD).at[:, 0].set(EOS)], axis=1)
        span = -jnp.diff(self.context.reward(extremes, batch.references), axis=1)
        return self.edit_cost * rewards * (batch.target > EOS).sum(axis=1, keepdims=True) / jnp.where(span > 0, span, 1)
