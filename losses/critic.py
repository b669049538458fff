"""Predicts the reward of a rollout from its hidden states and the reference, differentiably in those states."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from seqlab.models.layers.attention import attend
from seqlab.models.layers.recurrent import LSTM, Bidirectional


class Critic(nn.Module):
    """Each state attends over the reference, and an LSTM reads the comparisons."""

    units: int

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "B K T D"],
        mask: Bool[Array, "B K T"],
        reference: Float[Array, "B U E"],
        reference_mask: Bool[Array, "B U"],
    ) -> Float[Array, "B K"]:
        rows, width, length, _ = features.shape
        states = jnp.tanh(nn.Dense(2 * self.units)(features.astype(float)))
        words = Bidirectional(self.units, float)(reference.astype(float).swapaxes(0, 1), reference_mask.T).swapaxes(
            0, 1
        )
        context, _ = attend(states, words[:, None].mT, words[:, None], reference_mask[:, None, None])
        compared = jnp.concatenate([states, context, states * context], axis=-1).reshape(rows * width, length, -1)
        last = LSTM(self.units, float)(compared.swapaxes(0, 1), mask.reshape(-1, length).T)[-1]
        return nn.Dense(1)(last).reshape(rows, width)
