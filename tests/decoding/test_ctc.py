"""CTC against the sum over every path."""

import itertools
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import EOS, PAD, Stream
from seqlab.contracts.model import FORBIDDEN
from seqlab.decoding.beam import LogProbability, beam_search
from seqlab.decoding.ctc import best_path, ctc_stepper
from seqlab.decoding.search import Member, Plan, search
from seqlab.models.layers.ctc import ctc_loss
from tests.tiny import OUTPUTS, assert_close, make_model, one_example, padded, step_log_probs

pytestmark = pytest.mark.usefixtures("float64")


def by_enumeration(frames):
    """The probability of each output."""
    found = defaultdict(float)
    for path in itertools.product((PAD, 2, 3), repeat=len(frames)):
        output = tuple(token for token, _ in itertools.groupby(path) if token != PAD)
        found[output] += np.exp(frames[np.arange(len(frames)), path].sum())
    return found


def random_frames():
    """Five real ones, and two of padding."""
    scores = 2 * np.random.default_rng(0).normal(size=(1, 7, 4))
    return Stream(jnp.asarray(log_softmax(np.where(np.arange(4) == EOS, FORBIDDEN, scores), axis=-1)), jnp.array([5]))


def test_the_loss_sums_all_paths_and_skips_what_cannot_fit():
    frames = random_frames()
    expected = by_enumeration(np.asarray(frames.values[0, :5]))
    gold = padded([[*output, EOS] for output in [*expected, (2, 2, 2, 2)]], 6)
    repeated = jax.tree.map(lambda x: jnp.repeat(x, len(gold), axis=0), frames)
    assert_close(jax.jit(ctc_loss)(repeated, Stream(gold, None)), np.r_[-np.log(list(expected.values())), 0], 1e-8)


def test_prefix_search_ranks_every_output_by_its_whole_probability():
    frames = random_frames()
    expected = sorted(by_enumeration(np.asarray(frames.values[0, :5])).items(), key=lambda item: -item[1])
    found = jax.jit(lambda: beam_search(ctc_stepper(frames, 32, 6), jnp.array([6]), LogProbability(), len(expected)))()
    assert found.tokens[0].tolist() == padded([[*output, EOS] for output, _ in expected], 6).tolist()
    assert_close(np.exp(found.scores[0]), np.array([chance for _, chance in expected]))


def test_the_best_path_merges_repeats_before_it_deletes_blanks():
    frames = Stream(jax.nn.one_hot(jnp.array([[2, 2, 0, 2, 3, 3, 2], [0] * 7]), 4), jnp.array([6, 7]))
    assert best_path(frames, 5).tolist() == [[2, 2, 3, EOS, PAD], [EOS, PAD, PAD, PAD, PAD]]
    assert best_path(frames, 2).tolist() == [[2, 2], [EOS, PAD]]


def test_the_joint_search_weighs_both_heads_and_reports_the_decoder_s_probability():
    model, batch = make_model("las", stack=4, pyramid=0), one_example()
    frames = jax.jit(lambda: model.ctc_frames(model.encode(batch.source)))()
    outputs = by_enumeration(np.asarray(frames.values[0]))

    def ctc(tokens):
        """An output that the limit cuts stands for all that start with it."""
        words = tuple(token for token in tokens if token > EOS)
        return sum(p for output, p in outputs.items() if (output if EOS in tokens else output[:3]) == words)

    own = np.asarray(jax.jit(step_log_probs)(model, batch.source, OUTPUTS))[0].sum(axis=-1)
    joint = 0.7 * own + 0.3 * np.log([ctc(tokens) for tokens in OUTPUTS.tolist()])
    plan = Plan(DecodeConfig(beam_size=15, n_best=15, length_penalty=0, ctc_weight=0.3), 3)
    found = search([Member(model)], batch.source, jnp.array([3]), batch.ids, 0, plan)
    assert_close(found.scores[0], np.sort(joint)[::-1])
    assert_close(found.log_probs[0], own[np.argsort(-joint)])
