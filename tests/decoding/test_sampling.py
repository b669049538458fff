import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.contracts.model import FORBIDDEN
from seqlab.decoding.sampling import distinct, inverse_cdf, likeliest, sampler
from tests.tiny import assert_frequencies

CHANCES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 3}, [0, 0.4, 0, 0.3, 0.15]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.65}, [0, 0.4, 0, 0.3, 0]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_frequencies(options, weights):
    places = [1, 63, 64, 130, 199]  # on both sides of the sampler's blocks
    scores = jnp.full((20_000, 1, 200), FORBIDDEN).at[..., places].set(np.log(CHANCES))
    keys = jax.random.split(jax.random.key(0), (20_000, 1))
    drawn = jax.jit(lambda scores: sampler(keys, 1, **options)(scores, 0))(scores)
    assert_frequencies(drawn, {(place,): w / sum(weights) for place, w in zip(places, weights, strict=True) if w})


def test_the_extreme_quantiles_never_give_a_forbidden_token():
    scores = jnp.full((2, 300), FORBIDDEN).at[:, 70:140].set(np.random.default_rng(0).normal(size=70))
    assert inverse_cdf(scores, jnp.array([0, np.nextafter(np.float32(1), 0)])).tolist() == [70, 139]


def test_distinct_marks_first_occurrences():
    assert distinct(jnp.array([[[2, 1], [3, 1], [2, 1], [2, 2], [3, 1]]])).tolist() == [
        [True, True, False, True, False]
    ]


def test_the_likeliest_is_the_first_of_the_best():
    scores = np.random.default_rng(0).integers(-3, 4, (50, 2, 9)).astype(np.float32)
    assert np.array_equal(likeliest(scores, 0), scores.argmax(axis=-1))
