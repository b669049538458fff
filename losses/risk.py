"""Minimum-risk training (Shen et al. 2016), averaged over sources.

    L = −Σ_{y ∈ S} Q(y) r(y),  Q = softmax over S of α · log π(y | x)

S holds the distinct outputs among a source's samples, or its beam. The gradient flows through Q and its normaliser.
With every output in S and α = 1, this is minus the expected reward.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import FORBIDDEN, Model
from seqlab.decoding.beam import LogProbability, beam_search
from seqlab.decoding.sampling import distinct, temper
from seqlab.decoding.stepper import map_scores, normalised
from seqlab.losses.configs import RiskConfig
from seqlab.losses.enumeration import every_sample, plain_cross_entropy, plain_log_probs
from seqlab.losses.likelihood import predict, token_log_probs, total_penalty
from seqlab.losses.rollouts import (
    draw_samples,
    dropout_keys,
    mixed_in_cross_entropy,
    sample_limits,
    sample_statistics,
    training_stepper,
)


@dataclass(frozen=True)
class MinimumRisk(SurrogateLoss):
    config: RiskConfig
    context: LossContext

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Int[Array, "B K T"]:
        config = self.config
        if config.candidates == "sample":
            return draw_samples(model, batch, keys, config)
        limits, length = sample_limits(batch, config.length_ratio)
        stepper = training_stepper(model, batch, None, config.samples, length)
        policy = normalised(map_scores(stepper, lambda scores, _: temper(scores, config.temperature)))
        found = beam_search(policy, limits, LogProbability(), n_best=config.samples)
        return jnp.where(jnp.isfinite(found.scores)[..., None], found.tokens, PAD)

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Int[Array, "B K T"],
    ) -> Surrogate:
        prediction = predict(model, batch, drawn, dropout_keys(keys, self.config))
        scores, rewards = (
            temper(prediction.scores, self.config.temperature),
            self.context.reward(drawn, batch.references),
        )
        counted = distinct(drawn) & (drawn[..., 0] != PAD)
        sharpened = self.config.alpha * token_log_probs(scores, drawn).sum(axis=-1)
        risks = Mean.of(-(jax.nn.softmax(jnp.where(counted, sharpened, FORBIDDEN)) * rewards).sum(axis=1), batch.real)
        total = risks.total + mixed_in_cross_entropy(model, batch, keys, self.config)
        total += total_penalty(prediction, batch.real)
        statistics = {"loss": Mean(total, risks.size), "candidates": Mean.of(counted.sum(axis=1), batch.real)}
        return Surrogate(total, risks.size, statistics | sample_statistics(drawn, scores, rewards))

    def exact_objective(self, model: Model, state: LossState, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        """The risk over every output, which a few candidates estimate with a bias."""
        config = self.config
        outputs = every_sample(batch, self.context.vocabulary_size, config.length_ratio)
        weights = jax.nn.softmax(config.alpha * plain_log_probs(model, batch, outputs, config.temperature).sum(axis=-1))
        on_gold = plain_cross_entropy(model, batch, batch.target[:, None], config.label_smoothing)
        return config.xent_weight * on_gold.sum() - (weights * self.context.reward(outputs, batch.references)).sum()
