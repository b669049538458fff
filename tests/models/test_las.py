import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Stream
from seqlab.contracts.model import Model
from seqlab.models.layers.ctc import ctc_loss
from tests.tiny import assert_close, estimate, flat, make_loss, make_model, tiny_config, uneven_batch

pytestmark = pytest.mark.usefixtures("float64")


def test_the_paper_s_listener_has_its_parameters():
    module = tiny_config("las", size="paper").model.build(Vocabularies(0, 40, False, "audio"), float)
    source = {"audio": Stream(jnp.zeros((1, 8, 40)), jnp.array([8]))}
    listener = jax.eval_shape(lambda: Model.create(module, float, jax.random.key(0), source)).params["encoder"]
    assert sum(x.size for index in range(4) for x in jax.tree.leaves(listener[f"layer_{index}"])) == 8_478_720


@pytest.mark.parametrize("lengths", [[9], pytest.param(range(1, 18), marks=pytest.mark.slow)])
def test_the_pyramid_rounds_each_length_up_and_ignores_padding(lengths):
    model, frames = make_model("las", stack=1, pyramid=3), np.random.default_rng(0).normal(size=(17, 19, 3))
    listen = jax.jit(lambda values, lengths: model.encode({"audio": Stream(values, lengths)}).inner)
    together = listen(frames, np.arange(1, 18))
    assert together.mask.sum(axis=1).tolist() == [1] * 8 + [2] * 8 + [3]
    for length in lengths:
        alone = listen(frames[None, length - 1, :length], np.array([length])).values[0]
        assert_close(together.values[length - 1, : len(alone)], alone)


@pytest.mark.slow
def test_with_no_sampling_the_trick_is_teacher_forcing():
    model, batch = make_model("las", dropout=0.2), uneven_batch()
    trick = make_loss("scheduled_sampling", schedule="constant", min_gold=1)
    assert_close(flat(estimate(trick, model, batch).gradient), flat(estimate(make_loss("xent"), model, batch).gradient))
    assert tiny_config("las", loss="scheduled_sampling").loss.min_gold == 0.9


@pytest.mark.slow
def test_the_ctc_term_adds_to_the_loss_at_its_weight():
    batch, model = uneven_batch(), make_model("las", ctc_weight=0.25)
    totals = [
        estimate(make_loss("xent"), one, batch).statistics["loss"].total
        for one in (model, make_model("las", ctc_weight=0))
    ]
    ctc = jax.jit(lambda: ctc_loss(model.ctc_frames(model.encode(batch.source)), Stream(batch.target, None)))()
    assert_close(totals[0] - totals[1], 0.25 * ctc[batch.real].sum())
