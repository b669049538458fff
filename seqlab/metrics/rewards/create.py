"""Builds the reward that a flag names, whether it is written in JAX or on strings."""

import inspect
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqlab import registry
from seqlab.contracts.batch import PAD, UNK
from seqlab.contracts.reward import Reward, RewardContext, TextReward
from seqlab.errors import UserError


def create_reward(name: str, context: RewardContext) -> Reward:
    """A function of one argument is a `RewardBuilder`; one of two is a `TextReward`."""
    found = registry.find("reward", name)
    parameters = inspect.signature(found).parameters.values() if callable(found) else ()
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    if required not in (1, 2):
        raise UserError(f"--reward={name} must name a function of (context), or of (hypothesis, references).")
    return found(context) if required == 1 else on_host(found, context)


def on_host(score: TextReward, context: RewardContext) -> Reward:
    """Calls `score` from inside the compiled step, which waits for it."""

    def text(tokens: np.ndarray, unknown: str) -> str:
        gap = " " * context.spellings[UNK].startswith(" ")
        joined = "".join(gap + unknown if token == UNK else context.spellings[token] for token in tokens.tolist())
        return " ".join(joined.encode(errors="surrogateescape").decode(errors="replace").split())

    def score_all(hypotheses: np.ndarray, references: np.ndarray) -> np.ndarray:
        hypotheses, references = np.asarray(hypotheses), np.asarray(references)
        rewards = np.zeros(hypotheses.shape[:2], np.float32)
        for row in np.flatnonzero(references[:, 0, 0] != PAD):
            # The two sides write an unknown token differently, so that it never counts as a match.
            texts = [text(tokens, "\ufffc") for tokens in references[row] if tokens[0] != PAD]
            for column, tokens in enumerate(hypotheses[row]):
                rewards[row, column] = value = score(hypothesis := text(tokens, "\ufffd"), texts)
                if not math.isfinite(value):
                    raise ValueError(f"The reward of {hypothesis!r} against {texts!r} is {value}.")
        return rewards

    def reward(hypotheses: Int[Array, "B K T"], references: Int[Array, "B R U"]) -> Float[Array, "B K"]:
        shape = jax.ShapeDtypeStruct(hypotheses.shape[:2], jnp.float32)
        return jax.pure_callback(score_all, shape, hypotheses, references, vmap_method="sequential").astype(float)

    return reward
