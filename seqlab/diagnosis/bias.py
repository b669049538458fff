"""Compares the mean of many estimates with the exact gradient, on a problem small enough to enumerate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Key

from seqlab.config.schema import LossConfig, Vocabularies
from seqlab.contracts.batch import EOS, Batch, Stream
from seqlab.contracts.loss import LossContext, LossState
from seqlab.contracts.model import Model
from seqlab.contracts.reward import RewardContext
from seqlab.metrics.rewards.bleu import bleu_reward
from seqlab.models.configs import LSTMConfig

_SPELLINGS = ["", "", " <unk>", " a", " b"]
_GROUPS, _DRAWS_PER_GROUP = 64, 256
_WARM_UP = 20  # updates of the loss's own state: a baseline that is still zero could hide a bias
_SURE = 5.0  # standard errors; an unbiased estimator goes past this about once in 20,000 tries
_ROUNDING = 1e-4  # of the exact gradient's norm


def measure_bias(config: LossConfig, step: int, seed: int) -> dict[str, Any] | None:
    """Norms are relative to the exact gradient's. None if the loss declares no exact objective."""
    if config.needs or "stepwise" not in config.accepts:  # the small problem's model would not do
        return None
    with jax.default_matmul_precision("highest"):
        gradients = _gradients(config, jnp.int32(step), jax.random.key(seed))
    if gradients is None:
        return None
    exact, estimates = (np.asarray(x, float) for x in gradients)
    errors = (estimates - exact) / max(np.linalg.norm(exact), 1e-12)
    # Half of the groups point out where the bias seems to lie. The other half, which had no say, test for it.
    first, second = np.split(errors, 2)
    z = max(_z_score(second, direction) for direction in (first.mean(axis=0), exact))
    return {
        "biased": bool(z > _SURE),
        "z": z,
        "error": float(np.linalg.norm(errors.mean(axis=0))),
        "expected_error": float(np.sqrt(errors.var(axis=0, ddof=1).sum() / len(errors))),
        "draws": _GROUPS * _DRAWS_PER_GROUP,
    }


def _z_score(errors: np.ndarray, direction: np.ndarray) -> float:
    along = errors @ (direction / max(np.linalg.norm(direction), 1e-12))
    return float(abs(along.mean()) / max(along.std(ddof=1) / np.sqrt(len(along)), _ROUNDING))


def _gradients(config: LossConfig, step: Array, key: Key[Array, ""]) -> tuple[Array, Array] | None:
    """The exact gradient [P], and the mean estimate of each group [groups, P]."""
    model, batch, context = _problem()
    loss, copies = config.build(context), jax.tree.map(lambda x: jnp.repeat(x, _DRAWS_PER_GROUP, axis=0), batch)
    # Other weights than the model's, or a penalty for straying from the start would have no gradient to check.
    start = model.with_params(jax.tree.map(lambda x: 0.5 * x, model.params))
    state = jax.jit(loss.init)(start, batch, key)
    if jax.eval_shape(loss.exact_objective, model, state, batch, step) is None:
        return None

    @jax.jit
    def draw(state: LossState, key: Key[Array, ""]) -> tuple[Array, LossState]:
        estimate = loss.estimate(model, state, copies, jax.random.split(key, len(copies.ids)), step)
        feedback = jax.tree.map(lambda x: x / estimate.weight, estimate.feedback)
        return ravel_pytree(estimate.gradient)[0] / _DRAWS_PER_GROUP, loss.update(state, feedback, step)

    keys = jax.random.split(key, _WARM_UP + _GROUPS)
    for warm_up_key in keys[:_WARM_UP]:
        state = draw(state, warm_up_key)[1]
    exact = jax.jit(jax.grad(lambda params: loss.exact_objective(model.with_params(params), state, batch, step)))
    return ravel_pytree(exact(model.params))[0], jnp.stack([draw(state, key)[0] for key in keys[_WARM_UP:]])


def _problem() -> tuple[Model, Batch, LossContext]:
    """Two examples of two words, for a small LSTM with no dropout, under the BLEU reward."""
    target = jnp.array([[3, 4, EOS], [4, 4, EOS]], jnp.int32)
    batch = Batch({"text": Stream(target, jnp.array([3, 3]))}, target, target[:, None], jnp.arange(2))
    size = len(_SPELLINGS)
    module = LSTMConfig(dropout=0, embedding=4, hidden=4).build(Vocabularies(size, size, True), jnp.float32)
    reward = bleu_reward(RewardContext(_SPELLINGS, "none", False, lambda: ()))
    model = Model.create(module, jnp.float32, jax.random.key(0), batch.source)
    return model, batch, LossContext(reward, size, long_target=3)
