"""Expected reward by REINFORCE (Williams 1992), averaged over sources.

    ∇ −E[r] = −E[(r(y) − b) ∇ log p(y | x)]

The baseline b of each sample is the mean reward of the others (Kool et al. 2019). It never sees the sample itself, so
the estimate is unbiased. Nothing is divided by a sample's length, which would bias it.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.contracts.reward import Reward
from seqlab.decoding.sampling import rollout, sampler, temper
from seqlab.decoding.stepper import model_stepper
from seqlab.losses.configs import ReinforceConfig
from seqlab.losses.likelihood import decoder_keys, encode, token_log_probs, total_penalty
from seqlab.losses.rollouts import sample_limits, sample_statistics


@dataclass(frozen=True)
class Reinforce(SurrogateLoss):
    config: ReinforceConfig
    reward: Reward

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Int[Array, "B K T"]:
        samples, noise = self.config.samples, keys if self.config.dropout else None
        limits, length = sample_limits(batch, self.config.length_ratio)
        stepper = model_stepper(model, encode(model, batch, noise), samples, length, decoder_keys(noise, samples))
        return rollout(
            stepper, sampler(branch(keys, "sample", samples), length, self.config.temperature), limits
        ).tokens

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Int[Array, "B K T"],
    ) -> Surrogate:
        noise = keys if self.config.dropout else None
        prediction = model.predict(encode(model, batch, noise), drawn, decoder_keys(noise, drawn.shape[1]))
        scores = temper(prediction.scores, self.config.temperature)
        rewards = self.reward(drawn, batch.references)
        log_probs = token_log_probs(scores, drawn).sum(axis=-1)
        total = -((rewards - leave_one_out(rewards)) * log_probs).mean(axis=1).sum()
        loss = Mean.of(-rewards.mean(axis=1), batch.real)
        statistics = {"loss": loss, **sample_statistics(batch, drawn, scores, rewards)}
        return Surrogate(total + total_penalty(prediction, batch.real), loss.size, statistics)


def leave_one_out(rewards: Float[Array, "B K"]) -> Float[Array, "B K"]:
    return (jnp.sum(rewards, axis=1, keepdims=True) - rewards) / (rewards.shape[1] - 1)
