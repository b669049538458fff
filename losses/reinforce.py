"""Expected reward by REINFORCE (Williams 1992), averaged over sources.

    minimise  −E[r(y)] − β·H(π) + λ·KL(π ‖ π₀) + μ·cross-entropy

The entropy and the divergence are those of whole outputs. Each is a sum of costs c_t that are exact at each step, so

    ∇ = E[Σ_t ∇c_t − Σ_t (G_t − b_t) ∇log π(y_t | y_<t)],  with the return  G_t = r(y) − Σ_{u>t} c_u.

Leaving the later costs out of G_t, or dividing by a sample's length, would bias the estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model, Prediction
from seqlab.decoding.sampling import likeliest, temper
from seqlab.losses import baselines
from seqlab.losses.configs import ReinforceConfig
from seqlab.losses.enumeration import every_sample, plain_cross_entropy, plain_log_probs
from seqlab.losses.likelihood import divergence, entropy, predict, token_log_probs, total_penalty
from seqlab.losses.rollouts import (
    continue_gold,
    draw_samples,
    dropout_keys,
    mixed_in_cross_entropy,
    sample_limits,
    sample_statistics,
    training_stepper,
)


class Samples(NamedTuple):
    tokens: Int[Array, "B K T"]
    greedy: Int[Array, "B 1 T"] | None = None  # for the self-critical baseline (Rennie et al. 2017)


@dataclass(frozen=True)
class Reinforce(SurrogateLoss):
    config: ReinforceConfig
    context: LossContext

    def init(self, model: Model, batch: Batch, key: Key[Array, ""]) -> LossState:
        state = {"start": model.params} if self.config.kl_penalty else {}
        if self.config.baseline == "learned":
            state["learned"] = baselines.create_regressor(model.blank_features(model.encode(batch.source), 1).shape[-1])
        return state

    def update(self, state: LossState, feedback: PyTree, step: Int[Array, ""]) -> LossState:
        return state if feedback is None else {**state, "learned": baselines.improve(state["learned"], feedback)}

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Samples:
        return self.draw_after(model, batch, keys, gold_steps=0)

    def draw_after(
        self, model: Model, batch: Batch, keys: Key[Array, " B"], gold_steps: Int[Array, ""] | int
    ) -> Samples:
        tokens = draw_samples(model, batch, keys, self.config, gold_steps)
        if self.config.baseline != "self_critical":
            return Samples(tokens)
        limits, length = sample_limits(batch, self.config.length_ratio)
        stepper = training_stepper(model, batch, None, 1, length)
        return Samples(tokens, continue_gold(stepper, likeliest, batch, limits, gold_steps))

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: Samples
    ) -> Surrogate:
        prediction = predict(model, batch, drawn.tokens, dropout_keys(keys, self.config))
        other_terms = mixed_in_cross_entropy(model, batch, keys, self.config)
        return self.policy_gradient(model, state, batch, drawn, prediction, drawn.tokens != PAD, other_terms)

    def policy_gradient(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        drawn: Samples,
        prediction: Prediction,
        sampled: Bool[Array, "B K T"],
        other_terms: Array | float,
    ) -> Surrogate:
        """`sampled` marks the tokens that the policy chose. `other_terms` are differentiated as they are."""
        scores = temper(prediction.scores, self.config.temperature)
        rewards = self.context.reward(drawn.tokens, batch.references)
        costs, statistics = self._costs(model, state, batch, drawn.tokens, scores, sampled)
        later_costs = jax.lax.stop_gradient(jax.lax.cumsum(costs, axis=2, reverse=True) - costs)
        returns = rewards[..., None] - later_costs
        advantages = returns - self._baseline(state, batch, drawn, prediction, returns)
        credit = jnp.where(sampled, jax.lax.stop_gradient(advantages) * token_log_probs(scores, drawn.tokens), 0)
        direct = costs.sum(axis=2).mean(axis=1).sum() + other_terms + total_penalty(prediction, batch.real)
        total = direct - credit.sum(axis=2).mean(axis=1).sum()
        if self.config.baseline == "learned":
            total += baselines.regression_error(advantages, sampled)
        chose = sampled.any(axis=2)
        loss = Mean(direct - jnp.where(chose, rewards, 0).mean(axis=1).sum(), batch.real.sum(dtype=float))
        statistics |= sample_statistics(jnp.where(chose[..., None], drawn.tokens, PAD), scores, rewards)
        return Surrogate(total, loss.size, {"loss": loss, **statistics})

    def exact_objective(self, model: Model, state: LossState, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        outputs = every_sample(batch, self.context.vocabulary_size, self.config.length_ratio)
        return self.expected_cost(model, state, batch, outputs, outputs != PAD, jnp.array(True))

    def expected_cost(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        outputs: Int[Array, "B N T"],
        sampled: Bool[Array, "B N T"],
        possible: Bool[Array, "#B #N"],
    ) -> Float[Array, ""]:
        """The objective as it is defined, over whole outputs."""
        config = self.config

        def log_probs(of: Model) -> Float[Array, "B N"]:
            return plain_log_probs(of, batch, outputs, config.temperature).sum(axis=-1, where=sampled)

        own = log_probs(model)
        costs = config.entropy_bonus * own - self.context.reward(outputs, batch.references)
        if config.kl_penalty:
            costs += config.kl_penalty * (own - log_probs(model.with_params(state["start"])))
        on_gold = plain_cross_entropy(model, batch, batch.target[:, None], config.label_smoothing)
        return jnp.where(possible, jnp.exp(own) * costs, 0).sum() + config.xent_weight * on_gold.sum()

    def _costs(
        self, model: Model, state: LossState, batch: Batch, tokens: Array, scores: Array, sampled: Array
    ) -> tuple[Float[Array, "B K T"], dict[str, Mean]]:
        costs, statistics = jnp.zeros(tokens.shape, scores.dtype), {}
        if self.config.entropy_bonus:
            costs -= self.config.entropy_bonus * entropy(scores)
        if self.config.kl_penalty:
            start = predict(model.with_params(state["start"]), batch, tokens, None).scores
            distance = divergence(scores, temper(start, self.config.temperature))
            costs += self.config.kl_penalty * distance
            statistics["kl"] = Mean.of(distance, sampled)
        return jnp.where(sampled, costs, 0), statistics

    def _baseline(
        self, state: LossState, batch: Batch, drawn: Samples, prediction: Prediction, returns: Float[Array, "B K T"]
    ) -> Array | float:
        if self.config.baseline == "leave_one_out":
            return baselines.leave_one_out(returns)
        if self.config.baseline == "learned":
            return baselines.regress(state["learned"], prediction.features)
        return 0.0 if drawn.greedy is None else self.context.reward(drawn.greedy, batch.references)[..., None]
