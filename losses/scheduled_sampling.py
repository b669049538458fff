"""Scheduled sampling (Bengio et al. 2015): cross-entropy on the gold tokens, from a history that is partly sampled.

No gradient passes through a choice. So the exact form finds its history step by step without one, and then takes the
loss in one parallel pass under the same dropout masks. The two-pass form (Mihaylova and Martins 2019) predicts every
token from the gold history at once; it is faster, but its errors never compound.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.decoding.sampling import Chooser, guided, rollout, sampler
from seqlab.losses.configs import ScheduledSamplingConfig
from seqlab.losses.likelihood import cross_entropy, predict
from seqlab.losses.rollouts import sample_statistics, training_stepper
from seqlab.losses.schedules import gold_coins, gold_probability


@dataclass(frozen=True)
class ScheduledSampling(SurrogateLoss):
    config: ScheduledSamplingConfig
    context: LossContext

    def chooser(self, keys: Key[Array, " B"], length: int) -> Chooser:
        return sampler(branch(keys, "sample", 1), length)

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Int[Array, "B 1 T"]:
        """The history, as long as the target: a sampled EOS is fed like any other token."""
        gold, length = batch.target[:, None], batch.target.shape[1]
        choose = guided(self.chooser(keys, length), gold, gold_coins(self.config, keys, step, length))
        if self.config.passes == "two":
            chosen = jax.vmap(choose, (2, 0), 2)(predict(model, batch, gold, keys).scores, jnp.arange(length))
            return jnp.where(gold != PAD, chosen, PAD)
        lengths = (batch.target != PAD).sum(axis=-1)
        return rollout(training_stepper(model, batch, keys, 1, length), choose, lengths, end=None).tokens

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Int[Array, "B 1 T"],
    ) -> Surrogate:
        prediction = predict(model, batch, drawn, keys)
        total, weight, statistics = cross_entropy(prediction, batch, self.config.label_smoothing)
        statistics["gold_probability"] = Mean.of(gold_probability(self.config, step), batch.real)
        statistics |= sample_statistics(drawn, prediction.scores, self.context.reward(drawn, batch.references))
        return Surrogate(total, weight, statistics)
