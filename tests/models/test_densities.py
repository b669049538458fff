"""Receptive fields, normalisation and cached sampling of the models of pictures, sound and video."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab import machine
from seqlab.config.resolve import resolve
from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import Stream
from seqlab.contracts.density import FREE, nats
from seqlab.contracts.keys import example_keys
from seqlab.contracts.model import Model
from seqlab.contracts.signal import Signal
from seqlab.decoding import density
from seqlab.models.vpn import Block
from tests import full_pass
from tests.tiny import slow

pytestmark = pytest.mark.usefixtures("float64")

TASKS = {"pixelcnn": "images", "pixelrnn": "images", "wavenet": "audio", "vpn": "video"}
RASTERS = {
    "pixelcnn": ("pixelcnn", {}),
    "diagonal": ("pixelrnn", {"layers": 2}),
    "row": ("pixelrnn", {"cell": "row", "layers": 2}),
}
CLASSES = (("class", ("a", "b", "c")),)


def make(name, signal, source=None, dtype="float64", size="tiny", **flags):
    """Every parameter is random, and biases lean positive, so that no ReLU hides a dependence."""
    given = {"task": TASKS[name], "model": name, "size": size, **{f"model.{key}": x for key, x in flags.items()}}
    module, random = resolve(given, {}).model.build(signal, jnp.dtype(dtype)), np.random.default_rng(0)
    model = jax.eval_shape(lambda: Model.create(module, jnp.dtype(dtype), jax.random.key(0), source or {}))
    if size != "tiny":
        return model
    return jax.tree.map(lambda x: random.normal(0.2 * (x.ndim == 1), 0.3, x.shape).astype(x.dtype), model)


def conditions(signal, count, frames=1):
    random = np.random.default_rng(1)
    arrays = {kind: np.arange(count)[:, None] % len(names) for kind, names in signal.labels}
    arrays |= {"embedding": random.normal(size=(count, 1, signal.embedding))} if signal.embedding else {}
    arrays |= {"mels": random.normal(size=(count, frames // signal.hop, signal.mels))} if signal.mels else {}
    return {name: Stream(x, np.full(count, x.shape[1])) for name, x in arrays.items()}


def field(model, shape):
    """[*scored value, *value]: where the Jacobian is not exactly zero, for any of several inputs."""

    def scores(values):
        return model.call("scores", {}, values[None], None)[0, ..., 1]

    inputs = np.random.default_rng(0).uniform(0, 255, (6, *shape))
    return np.asarray(jax.jit(jax.vmap(jax.jacfwd(scores)))(inputs) != 0).any(axis=0)


def picture_field(name, side, **flags):
    """[i, j, row, column], of one channel."""
    return field(make(name, Signal((side, side, 1), 2), **flags), (1, side, side, 1)).reshape((side,) * 4)


def grid(side):
    i, j, row, column = np.indices((side,) * 4)
    return i, j, row, column, (row < i) | ((row == i) & (column < j))


@pytest.mark.parametrize(("layers", "side"), [(2, 7), *[pytest.param(4, 5, marks=pytest.mark.slow)]])
def test_pixelcnn_has_no_blind_spot(layers, side):
    i, j, row, column, earlier = grid(side)
    expected = earlier & (row >= i - layers - 1) & (abs(column - j) <= layers)
    assert np.array_equal(picture_field("pixelcnn", side, layers=layers), expected)
    assert np.array_equal(expected, earlier) == (layers >= side - 1)


@pytest.mark.parametrize(("kernel", "layers", "missed"), [(3, 1, 56), pytest.param(7, 2, 40, marks=pytest.mark.slow)])
def test_the_diagonal_bilstm_misses_only_the_end_of_the_row_above(kernel, layers, missed):
    i, j, row, column, earlier = grid(9)
    unseen = (row == i - 1) & (column == 8) & (j < 8 - kernel // 2)
    assert np.array_equal(picture_field("pixelrnn", 9, first_kernel=kernel, layers=layers), earlier & ~unseen)
    assert unseen.sum() == missed


def test_the_row_lstm_sees_a_cone():
    """The state reaches `up` columns to each side, the input term one more to the left, and the mask one around."""
    i, j, row, column, _ = grid(7)
    states = (row <= i) & (column <= j + (i - row)) & (column >= j - (i - row) - 1)
    first = ((row == i - 1) & (abs(column - j) <= 1)) | ((row == i) & (column == j - 1))
    expected = np.einsum("ijab,abrc->ijrc", states.astype(int), first.astype(int)) > 0
    assert np.array_equal(picture_field("pixelrnn", 7, cell="row"), expected)


@pytest.mark.parametrize("kind", ["pixelcnn", *slow("diagonal", "row")])
def test_colours_come_in_order(kind):
    name, flags = RASTERS[kind]
    found = field(make(name, Signal((2, 2, 3), 2), head=24, **flags), (1, 2, 2, 3)).reshape(12, 12)
    assert np.array_equal(found, np.tri(12, k=-1, dtype=bool))


@pytest.mark.slow
@pytest.mark.parametrize("baseline", [False, True])
def test_vpn_sees_earlier_frames_and_only_then_earlier_pixels(baseline):
    model = make("vpn", Signal((2, 2, 3), 2, given=1), baseline=baseline, head=24)
    found = field(model, (3, 2, 2, 3)).reshape(2, 12, 3, 12)
    for frame, other in itertools.product((1, 2), range(3)):
        within = np.tri(12, k=-1) * (not baseline) if other == frame else np.full((12, 12), other < frame)
        assert np.array_equal(found[frame - 1, :, other], within)


@pytest.mark.slow
def test_the_masked_decoder_of_vpn_keeps_the_blind_spot():
    i, j, row, column, earlier = grid(6)
    found = field(make("vpn", Signal((6, 6, 1), 2, given=1), head=24), (2, 6, 6, 1))[0, :, :, 0, 1, :, :, 0]
    assert np.array_equal(found, earlier & (column - j <= i - row) & (row >= i - 3) & (column >= j - 3))


def test_a_block_has_the_published_number_of_parameters():
    shapes = jax.eval_shape(Block().init, jax.random.key(0), jnp.zeros((1, 4, 4, 2 * 128)))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 76 * 128**2 + 11 * 128


def test_wavenet_sees_exactly_its_context():
    model = make("wavenet", Signal(()), stacks=2, layers=2)
    values = np.random.default_rng(0).integers(256, size=14, dtype=np.uint8)
    changed = np.where(np.eye(15, 14, dtype=bool), values + np.uint8(77), values)  # the last row is unchanged
    scores = jax.jit(lambda values: model.call("scores", {}, values, None))(changed)
    back = np.arange(14) - np.arange(14)[:, None]
    assert np.array_equal((scores[:-1] != scores[-1]).any(axis=-1), (back >= 1) & (back <= 8))
    assert model.module.context() == 8
    assert make("wavenet", Signal(()), size="paper", stacks=5).module.context() == 5117


def test_a_frame_of_mels_first_touches_its_own_samples():
    signal = Signal((), mels=2, hop=3)
    source = conditions(signal, 1, 9)
    model = make("wavenet", signal, source)

    def scores(mels):
        return model.call("scores", {"mels": source["mels"]._replace(values=mels)}, np.zeros((1, 9), np.uint8), None)

    touched = (jax.jit(jax.jacfwd(scores))(source["mels"].values) != 0).any(axis=(0, 2, 3, 5))
    assert touched.argmax(axis=0).tolist() == [0, 3, 6]


def total_probability(model, values, given=0):
    scored = np.broadcast_to(np.arange(values.shape[1]) >= given, values.shape[:2])
    return np.exp(-jax.jit(nats)(model, {}, values.astype(np.uint8), scored)).sum()


def all_binary(shape):
    return 255 * np.array(list(itertools.product((0, 1), repeat=np.prod(shape)))).reshape(-1, *shape)


@pytest.mark.parametrize("shape", [(3, 3, 1), *slow((2, 2, 3))])
@pytest.mark.parametrize("kind", RASTERS)
def test_the_probabilities_of_all_pictures_sum_to_one(kind, shape):
    name, flags = RASTERS[kind]
    assert total_probability(make(name, Signal(shape, 2), **flags), all_binary((1, *shape))) == pytest.approx(1, 1e-9)


@pytest.mark.parametrize("baseline", [False, *slow(True)])
def test_the_probabilities_of_all_continuations_sum_to_one(baseline):
    clips = all_binary((2, 2, 2, 1))
    clips = np.concatenate([np.full_like(clips[:, :1], 99), clips], axis=1)
    model = make("vpn", Signal((2, 2, 1), 2, given=1), baseline=baseline)
    assert total_probability(model, clips, given=1) == pytest.approx(1, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape"), [("wavenet", (2,)), ("pixelcnn", (1, 1, 2, 1))])
def test_the_probabilities_of_all_pairs_of_levels_sum_to_one(name, shape):
    pairs = np.indices((256, 256)).reshape(2, -1).T.reshape(-1, *shape)
    assert total_probability(make(name, Signal(shape[1:])), pairs) == pytest.approx(1, 1e-9)


def test_a_sigmoid_of_one_half_costs_a_bit_a_pixel_on_any_grey():
    model = jax.tree.map(np.zeros_like, make("vpn", Signal((4, 4, 1), 2, given=1)))
    clips = np.random.default_rng(0).integers(256, size=(1, 3, 4, 4, 1), dtype=np.uint8)
    assert jax.jit(nats)(model, {}, clips, np.array([[False, True, False]])) == pytest.approx(16 * np.log(2))


SAMPLED = {
    "pixelcnn": ("pixelcnn", Signal((4, 5, 3), labels=CLASSES, embedding=2), 1, {"first_kernel": 5}),
    "diagonal": ("pixelrnn", Signal((4, 5, 1), labels=CLASSES), 1, {"layers": 2}),
    "wavenet": ("wavenet", Signal((), labels=CLASSES), 230, {"stacks": 2}),
    "colour diagonal": ("pixelrnn", Signal((5, 3, 3), 2), 1, {"layers": 2, "first_kernel": 7}),
    "row": ("pixelrnn", Signal((4, 5, 3), labels=CLASSES), 1, {"cell": "row", "layers": 2}),
    "vocoder": ("wavenet", Signal((), labels=CLASSES, mels=3, hop=5), 40, {}),
    "vpn": ("vpn", Signal((3, 4, 3), given=2), 4, {"decoder_blocks": 2}),
    "baseline": ("vpn", Signal((3, 4, 1), 2, given=1), 3, {"baseline": True}),
}


@pytest.mark.parametrize("case", [*list(SAMPLED)[:3], *slow(*list(SAMPLED)[3:])])
def test_the_cached_sampler_draws_what_full_passes_do(case):
    """One sample is free, one starts from a prefix that ends inside a pixel, and one has scattered known values."""
    name, signal, frames, flags = SAMPLED[case]
    source, random = conditions(signal, 3, frames), np.random.default_rng(0)
    model = make(name, signal, source, **flags)
    truth = random.integers(signal.levels, size=(3, frames, *signal.frame)) * (255 // (signal.levels - 1))
    places = np.arange(truth[0].size).reshape(truth.shape[1:])
    fixed = np.stack([places < 0, places < 0.62 * places.size, random.random(places.shape) < 0.3])
    fixed[:, : signal.given] = True
    known, options = np.where(fixed, truth, FREE), DecodeConfig("sample", temperature=3.0, batch_size=2)
    drawn = density.sample(model, source, known, options, 5)
    assert np.array_equal(drawn, full_pass.sample(model, source, known, options, 5))
    assert np.array_equal(drawn[fixed], truth[fixed])
    assert not np.array_equal(drawn, density.sample(model, source, known, options, 6))


def test_sampling_in_lanes_changes_no_sample(monkeypatch):
    model, found = make("pixelcnn", Signal((3, 2, 1), 2)), []
    for cores in (1, 3):
        monkeypatch.setattr(machine, "count_cores", lambda cores=cores: cores)
        assert machine.count_lanes(13, density._FEWEST_IN_A_LANE) == cores
        found.append(
            density.sample(model, {}, np.full((33, 1, 3, 2, 1), FREE), DecodeConfig("sample", batch_size=13), 0)
        )
    assert np.array_equal(*found)
    assert len(np.unique(found[0], axis=0)) > 10


@pytest.mark.slow
def test_samples_have_the_model_s_probabilities():
    model, pictures = make("pixelcnn", Signal((2, 2, 1), 2)), all_binary((1, 2, 2, 1))
    drawn = density.sample(model, {}, np.full((20_000, 1, 2, 2, 1), FREE), DecodeConfig("sample", batch_size=5000), 0)
    expected = np.exp(-nats(model, {}, pictures, np.ones((16, 1), bool)))
    seen = (drawn[:, None] == pictures).all(axis=(2, 3, 4, 5)).mean(axis=0)
    assert (abs(seen - expected) < 4.5 * np.sqrt(expected / len(drawn))).all()


@pytest.mark.parametrize("size", ["small", *slow("paper")])
@pytest.mark.parametrize("case", ["pixelcnn", "diagonal", "vocoder", "vpn", *slow("row", "baseline")])
def test_every_size_trains_and_samples_in_bfloat16(case, size):
    name, signal, frames, flags = SAMPLED[case]
    source, values = conditions(signal, 2, frames), np.zeros((2, frames, *signal.frame), np.uint8)
    flags = {key: value for key, value in flags.items() if key in ("cell", "baseline")}
    model = make(name, signal, source, "bfloat16", size, dropout=0.1, **flags)

    def both(model):
        keys, part = example_keys(jax.random.key(0), jnp.arange(2)), model.call("part_size")
        loss = nats(model, source, values, np.ones((2, frames), bool), keys)
        model, known = model.detached(), jnp.zeros((2, part), jnp.int32)
        state = density._start(model, source, 2)
        return loss, density._draw(model, source, state, jnp.int32(0), known, keys, DecodeConfig())[0], known

    loss, drawn, known = jax.eval_shape(both, model)
    assert (loss.dtype, loss.shape, drawn.shape) == (jnp.float32, (2,), known.shape)
