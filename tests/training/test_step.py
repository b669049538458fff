from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.config.schema import TrainConfig
from seqlab.losses.xent import CrossEntropy
from seqlab.training.optimizer import learning_rate, update_average
from seqlab.training.step import Learner
from tests.tiny import FAMILIES, assert_close, flat, make_batch, make_loss, make_model, slow, uneven_batch

PLAIN_DESCENT = {"optimizer": "sgd", "learning_rate": 1, "warmup_steps": 0, "weight_decay": 0, "clip_norm": 0}


def gradient(model, loss, devices, accumulate=1):
    # On four devices, one has nothing but empty rows.
    sources = [[2, 3, 3, 2, 2], [3], [2], [3, 3], None, None, [2, 2, 3], None]
    batch = make_batch(sources, [[3, 2, 2, 2], [2], [3], [3], None, None, [2, 3], None])
    learner = Learner(model, loss, TrainConfig(accumulate=accumulate, **PLAIN_DESCENT), 0, jax.devices()[:devices])
    return flat(model.params) - flat(learner.update(learner.initial_state(batch), batch)[0].params)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("loss", ["xent", *slow("reinforce")])
@pytest.mark.parametrize("name", FAMILIES)
def test_one_two_and_four_devices_give_the_same_gradient_on_unequal_lengths(name, loss):
    model = make_model(name)
    expected = gradient(model, make_loss(loss), 1)
    assert_close(gradient(model, make_loss(loss), 2, accumulate=2), expected)
    assert_close(gradient(model, make_loss(loss), 4), expected)


def test_frozen_parameters_stay_bit_identical_and_no_step_recompiles():
    @dataclass(frozen=True)
    class DecoderOnly(CrossEntropy):
        def trains(self, path):
            return not path.startswith("encoder/")

        def surrogate(self, *arguments):
            traces.append(1)
            return super().surrogate(*arguments)

    model, plain, batch, traces = make_model(), make_loss("xent"), uneven_batch(), []
    learner = Learner(
        model, DecoderOnly(plain.config, plain.context), TrainConfig(weight_decay=1), 0, jax.devices()[:1]
    )
    state = learner.initial_state(batch)
    for _ in range(3):
        state, _ = learner.update(state, batch)
    assert len(traces) == 1
    assert flat(state.params["encoder"]).tobytes() == flat(model.params["encoder"]).tobytes()
    assert (flat(state.params["decoder"]) != flat(model.params["decoder"])).mean() > 0.9


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 1, 1]),
        ("inverse_sqrt", [1, 0.5**0.5, 3**-0.5]),
        ("linear", [1, 0.5, 0]),
        ("cosine", [1, 0.5, 0]),
    ],
)
def test_rates(schedule, expected):
    rate = learning_rate(TrainConfig(steps=27, warmup_steps=9, learning_rate=2, schedule=schedule))
    assert [float(rate(step)) / 2 for step in (0, 4, 9, 18, 27)] == pytest.approx([0.1, 0.5, *expected], abs=1e-6)


@pytest.mark.parametrize(("share", "weights"), [(1, [1, 1, 1, 1]), (0.5, [1, 2, 3, 4]), (0, [0, 0, 0, 1])])
def test_weight_averaging(share, weights):
    values, average = [3.0, -1.0, 4.0, 10.0], jnp.float32(99)
    for count, value in enumerate(values, 1):
        average = update_average(average, jnp.float32(value), jnp.int32(count), share)
    assert average == pytest.approx(np.average(values, weights=weights))
