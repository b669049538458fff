"""How noisy the gradient of one real batch is."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int

from seqlab.contracts.batch import Batch
from seqlab.contracts.keys import example_keys
from seqlab.contracts.loss import LossState
from seqlab.contracts.model import Model
from seqlab.training.setup import Strand


def measure_variance(
    strand: Strand, model: Model, state: LossState, step: Int[Array, ""], draws: int
) -> dict[str, Any]:
    """Over redraws for the same batch (samples, dropout), and over other batches of its length too."""
    paths = [
        jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in jax.tree.leaves_with_path(model.params)
    ]
    trained = list(map(strand.learner.trains, paths))

    @jax.jit
    def gradient(model: Model, state: LossState, batch: Batch, seed: int) -> Array:
        estimate = strand.learner.loss.estimate(
            model, state, batch, example_keys(jax.random.key(seed), batch.ids), step
        )
        leaves = [leaf for leaf, kept in zip(jax.tree.leaves(estimate.gradient), trained, strict=True) if kept]
        # A loss that leaves the model alone is judged by the gradient of what it does train.
        return ravel_pytree(leaves or estimate.feedback)[0] / estimate.weight

    batches = strand.batches.alike(draws)
    return {
        "draws": draws,
        "examples": int(batches[0].real.sum()),
        "same_batch": _spread(gradient(model, state, batches[0], seed) for seed in range(draws)),
        "across_batches": _spread(gradient(model, state, batch, seed) for seed, batch in enumerate(batches)),
    }


def _spread(gradients: Iterable[Array]) -> dict[str, float]:
    """The total variance, and the squared norm of the true mean, both unbiased. Holds one gradient at a time."""
    count, mean, squares = 0, np.zeros(()), 0.0
    for count, gradient in enumerate(gradients, 1):  # Welford's update
        change = np.asarray(gradient, float) - mean
        mean, squares = mean + change / count, squares + (change**2).sum() * (count - 1) / count
    variance = squares / (count - 1)
    return {"variance": float(variance), "signal": float((mean**2).sum() - variance / count)}
