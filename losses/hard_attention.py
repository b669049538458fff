"""Hard attention (Xu et al. 2015): each step looks at one region, drawn from its attention weights α.

It minimises E[NLL], an upper bound on −log p(y), with REINFORCE for the draws:

    ∇NLL + λ · (NLL − b·T) · ∇ Σ_t log α_t[drawn] − η · ∇ Σ_t H(α_t)

b is a moving average of the NLL per token, and T the target's length. Only λ = 1 is unbiased; the paper has 0.1. The
paper gives half of the batches the expected context in place of a draw. Here that is decided for each example.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from seqlab.contracts.batch import EXPECTED, GLANCES, PAD, Batch, Stream
from seqlab.contracts.keys import uniforms
from seqlab.contracts.loss import Estimate, LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model, wide
from seqlab.losses.configs import HardAttentionConfig
from seqlab.losses.likelihood import cross_entropy, predict, smoothed_nll
from seqlab.models.layers.attention import glance

_DECAY = 0.9


@dataclass(frozen=True)
class HardAttention(SurrogateLoss):
    config: HardAttentionConfig
    context: LossContext

    def init(self, model: Model, batch: Batch, key: Key[Array, ""]) -> LossState:
        return {"baseline": jnp.zeros((), wide(model.dtype))}

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Float[Array, "B T"]:
        soft = uniforms(keys, "soft", 1) < self.config.soft_share
        return jnp.where(soft, EXPECTED, uniforms(keys, GLANCES, batch.target.shape[1]))

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: Array
    ) -> Surrogate:
        real, smoothing = batch.target != PAD, self.config.label_smoothing
        source = {**batch.source, GLANCES: Stream(drawn, batch.gold.lengths)}
        prediction = predict(model, batch._replace(source=source), batch.target[:, None], keys)
        total, weight, statistics = cross_entropy(prediction, batch, smoothing)
        costs = jax.lax.stop_gradient(smoothed_nll(prediction.scores[:, 0], batch.target, smoothing))
        advantages = jnp.where(real, costs - state["baseline"], 0).sum(axis=1, keepdims=True)
        weights = prediction.attention[:, 0]
        log_weights = jnp.log(jnp.maximum(weights.astype(total.dtype), 1e-30))
        chosen = (jax.lax.stop_gradient(glance(weights, drawn)) * log_weights).sum(axis=-1)
        hard = real & (drawn != EXPECTED)
        entropy = Mean.of(-(weights * log_weights).sum(axis=-1), hard)
        total += self.config.reinforce_weight * jnp.where(hard, advantages * chosen, 0).sum()
        total -= self.config.entropy_bonus * entropy.total
        return Surrogate(total, weight, {**statistics, "attention_entropy": entropy, "cost": Mean.of(costs, real)})

    def estimate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Estimate:
        estimate = super().estimate(model, state, batch, keys, step)
        cost = estimate.statistics.pop("cost")
        return estimate._replace(feedback=cost.total)

    def update(self, state: LossState, feedback: PyTree, step: Int[Array, ""]) -> LossState:
        return {"baseline": jnp.where(step == 0, feedback, _DECAY * state["baseline"] + (1 - _DECAY) * feedback)}
