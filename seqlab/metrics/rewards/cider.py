"""CIDEr-D (Vedantam et al. 2015), from 0 to 10, with document frequencies frozen on the training set."""

import functools
import math
from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqlab.contracts.reward import Reward, RewardContext
from seqlab.metrics.rewards.ngrams import ngram_equality, ngram_totals
from seqlab.metrics.rewards.pairs import batched
from seqlab.metrics.rewards.units import Splitter, Units, text_hash
from seqlab.metrics.words import word_splitter

_ORDERS = 4
_SIGMA = 6  # of the penalty for a difference in length


def cider_reward(context: RewardContext) -> Reward:
    hashes, idf, most = _frequent_ngrams(context)

    def weights(units: Units) -> tuple[Float[Array, "orders W"], Float[Array, "orders W"]]:
        """How often the n-gram at each place occurs in its own sentence, and its squared idf."""
        own = _ngram_hashes(units.hashes, jnp)
        place = jnp.minimum(jnp.searchsorted(hashes, own), len(hashes) - 1)
        found = jnp.where(jnp.asarray(hashes)[place] == own, jnp.asarray(idf)[place], most)
        real = jnp.arange(len(units.hashes)) < ngram_totals(units, _ORDERS)[:, None]
        return jnp.maximum(ngram_equality(units, units, _ORDERS).sum(axis=-1), 1), jnp.where(real, found, 0) ** 2

    def similarity(hypothesis: Units, reference: Units) -> Float[Array, ""]:
        (count, weight), (reference_count, reference_weight) = weights(hypothesis), weights(reference)
        there = ngram_equality(hypothesis, reference, _ORDERS).sum(axis=-1)
        # Sums run over places, so an n-gram is met `count` times.
        product = (jnp.minimum(count, there) * there * weight / count).sum(axis=-1)
        norms = jnp.sqrt((count * weight).sum(axis=-1) * (reference_count * reference_weight).sum(axis=-1))
        difference = (hypothesis.length - reference.length).astype(float)
        return (product / jnp.where(norms > 0, norms, 1)).mean() * jnp.exp(-(difference**2) / (2 * _SIGMA**2))

    def cider(hypothesis: Units, references: Units, present: Bool[Array, " R"]) -> Float[Array, ""]:
        return 10 * jax.vmap(similarity, (None, 0))(hypothesis, references).mean(where=present)

    return batched(Splitter.words(context), cider)


def _frequent_ngrams(context: RewardContext) -> tuple[np.ndarray, np.ndarray, float]:
    """The sorted hashes and idf of n-grams that two or more examples have, and the idf of every other."""
    split, word_hash = word_splitter(context.tokenize, context.lowercase), functools.cache(text_hash)
    examples = context.training_references()
    counts: Counter[int] = Counter()
    for references in examples:
        seen: set[int] = set()
        for words in filter(None, map(split, references)):
            table = _ngram_hashes(np.array([word_hash(word) for word in words], np.uint32), np).tolist()
            seen.update(*(row[: max(0, len(words) - order)] for order, row in enumerate(table)))
        counts.update(seen)
    # The first entry keeps the table from being empty.
    hashes, frequencies = np.array(sorted(({0: 1} | {key: n for key, n in counts.items() if n > 1}).items())).T
    return hashes.astype(np.uint32), np.log(len(examples) / frequencies), math.log(len(examples))


def _ngram_hashes(words: Any, numpy: Any) -> Any:
    """[orders, W] from the hashes of words [W], by `numpy` on the host or on the device."""
    rows = [words]
    for shift in range(1, _ORDERS):
        rows.append((rows[-1] ^ (rows[-1] >> 15)) * np.uint32(0x9E3779B1) + numpy.roll(words, -shift))
    return numpy.stack(rows)
