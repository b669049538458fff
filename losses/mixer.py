"""MIXER (Ranzato et al. 2016): cross-entropy on the first s gold tokens, REINFORCE on a sampled continuation.

After a phase of cross-entropy alone, s steps down through T − Δ, T − 2Δ, … and ends at 0, which is plain REINFORCE.
Both terms are summed over a sequence and averaged over sources. The reward is the whole output's, prefix included.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossState, Mean, Surrogate
from seqlab.contracts.model import Model
from seqlab.losses.configs import MixerConfig
from seqlab.losses.enumeration import every_sample, plain_cross_entropy
from seqlab.losses.likelihood import predict, smoothed_nll
from seqlab.losses.reinforce import Reinforce, Samples
from seqlab.losses.rollouts import dropout_keys, mixed_in_cross_entropy, padded_to

_WHOLE_TARGET = 1 << 20
_USUAL_STAGES = 8  # as in the paper's translation schedule, T = 25 and Δ = 3


@dataclass(frozen=True)
class Mixer(Reinforce):
    config: MixerConfig

    def gold_steps(self, step: Int[Array, ""]) -> Int[Array, ""]:
        """s. The stages with a prefix share `anneal_steps` equally."""
        horizon = self.config.horizon or self.context.long_target
        delta = self.config.delta or max(1, round(horizon / _USUAL_STAGES))
        stages, since = math.ceil(horizon / delta) - 1, step - self.config.xent_steps
        stage = 1 + jnp.minimum(since, self.config.anneal_steps) * stages // self.config.anneal_steps
        return jnp.where(since < 0, _WHOLE_TARGET, jnp.maximum(horizon - stage * delta, 0))

    def rate_share(self, step: Int[Array, ""]) -> Float[Array, ""]:
        return jnp.where(step < self.config.xent_steps, 1.0, self.config.rate_share)

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Samples:
        return self.draw_after(model, batch, keys, self.gold_steps(step))

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: Samples
    ) -> Surrogate:
        prediction = predict(model, batch, drawn.tokens, dropout_keys(keys, self.config))
        prefix = jnp.where(jnp.arange(drawn.tokens.shape[2]) < self.gold_steps(step), drawn.tokens, PAD)
        other_terms = smoothed_nll(prediction.scores, prefix, self.config.label_smoothing).mean(axis=1).sum()
        other_terms += mixed_in_cross_entropy(model, batch, keys, self.config)
        result = self.policy_gradient(model, state, batch, drawn, prediction, drawn.tokens != prefix, other_terms)
        result.statistics["gold_tokens"] = Mean.of((prefix[:, 0] != PAD).sum(axis=-1), batch.real)
        return result

    def exact_objective(self, model: Model, state: LossState, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        outputs = every_sample(batch, self.context.vocabulary_size, self.config.length_ratio)
        gold = padded_to(batch.target[:, None], outputs.shape[2])
        in_prefix = jnp.arange(outputs.shape[2]) < self.gold_steps(step)
        on_prefix = plain_cross_entropy(model, batch, gold, self.config.label_smoothing).sum(where=in_prefix)
        possible = (outputs == gold).all(axis=-1, where=in_prefix)
        return on_prefix + self.expected_cost(model, state, batch, outputs, (outputs != PAD) & ~in_prefix, possible)
