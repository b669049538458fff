"""Trainable greedy decoding (Gu et al. 2017). The model stays frozen; an actor learns to nudge its hidden state.

A critic regresses the reward of noisy greedy rollouts and of the force-decoded reference. The actor climbs the critic,
through the hidden states. Its gradient is critic-aware: a source's rollouts weigh softmax(−(critic − reward)² / τ).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Array, Float, Int, Key, PyTree

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.decoding.sampling import guided, likeliest, rollout
from seqlab.decoding.steering import ActorWeights, actor, chain_noise, create_actor
from seqlab.decoding.stepper import Stepper, follow, model_stepper
from seqlab.losses.configs import TrainableGreedyConfig
from seqlab.losses.critic import Critic
from seqlab.losses.rollouts import padded_to, sample_limits, sample_statistics


@dataclass(frozen=True)
class TrainableGreedy(SurrogateLoss):
    """Slot 0 follows the reference, with no noise. The others are the rollouts."""

    config: TrainableGreedyConfig
    context: LossContext

    @property
    def critic(self) -> nn.Module:
        return Critic(self.config.critic_units)

    def trains(self, path: str) -> bool:
        return False

    def init(self, model: Model, batch: Batch, key: Key[Array, ""]) -> LossState:
        actor_key, critic_key = jax.random.split(key)
        features = model.blank_features(model.encode(batch.source), 1)[:, :, None]
        weights = create_actor(actor_key, features.shape[-1], self.config.actor_units, model.offset_size())
        critic = self.critic.init(critic_key, features, features[..., 0] == 0, *_reference(model, batch))
        learned = jax.tree.map(lambda x: x.astype(float), {"actor": weights, "critic": critic})
        return {"learned": learned, "optimizer": self._optimizer().init(learned), "decoding": learned["actor"]}

    def update(self, state: LossState, feedback: PyTree, step: Int[Array, ""]) -> LossState:
        changes, optimizer = self._optimizer().update(feedback, state["optimizer"])
        learned = optax.apply_updates(state["learned"], changes)
        return {"learned": learned, "optimizer": optimizer, "decoding": learned["actor"]}

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Int[Array, "B 1+K T"]:
        limits, length = sample_limits(batch, self.config.length_ratio)
        stepper = self._stepper(model, state["learned"]["actor"], batch, keys, length)
        first_slot = jnp.broadcast_to(jnp.arange(stepper.width)[:, None] == 0, (stepper.width, length))
        return rollout(stepper, guided(likeliest, padded_to(batch.target[:, None], length), first_slot), limits).tokens

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Int[Array, "B 1+K T"],
    ) -> Surrogate:
        model, learned, stop = model.detached(), state["learned"], jax.lax.stop_gradient
        prediction = follow(self._stepper(model, learned["actor"], batch, keys, drawn.shape[2]), drawn)
        rewards = self.context.reward(drawn, batch.references)

        def value(critic: PyTree, features: Float[Array, "B 1+K T D"]) -> Float[Array, "B 1+K"]:
            return jnp.asarray(self.critic.apply(critic, features, drawn != PAD, *_reference(model, batch)))

        errors = (value(learned["critic"], stop(prediction.features)) - rewards) ** 2
        trusted = critic_aware_weights(stop(errors[:, 1:]), self.config.trust)
        promise = Mean.of(
            (trusted * value(stop(learned["critic"]), prediction.features)[:, 1:]).sum(axis=1), batch.real
        )
        critic_error = Mean.of(errors.mean(axis=1), batch.real)
        statistics = {"loss": Mean.of(-rewards[:, 1:].mean(axis=1), batch.real), "critic_error": critic_error}
        statistics |= sample_statistics(drawn[:, 1:], prediction.scores[:, 1:], rewards[:, 1:])
        return Surrogate(critic_error.total - promise.total, promise.size, statistics)

    def _stepper(
        self, model: Model, weights: ActorWeights, batch: Batch, keys: Key[Array, " B"], length: int
    ) -> Stepper:
        width = 1 + self.config.samples
        noise = chain_noise(keys, width, self.config.noise, model.offset_size())
        return model_stepper(model, model.encode(batch.source), width, length, steers=[actor(weights), noise])

    def _optimizer(self) -> optax.GradientTransformation:
        # The actor moves once in `critic_steps` updates, by the mean of its gradients since it last did.
        slow = optax.MultiSteps(optax.rmsprop(self.config.actor_rate), self.config.critic_steps)
        parts = {"actor": slow.gradient_transformation(), "critic": optax.rmsprop(self.config.critic_rate)}
        return optax.partition(parts, {name: name for name in parts})


def critic_aware_weights(squared_errors: Float[Array, "B K"], trust: float) -> Float[Array, "B K"]:
    return jax.nn.softmax(-squared_errors / trust)


def _reference(model: Model, batch: Batch) -> tuple[Float[Array, "B T D"], Array]:
    return model.embed(batch.target), batch.target != PAD
