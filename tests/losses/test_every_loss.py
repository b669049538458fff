"""What every registered loss must do, on every registered model."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab import load, registry, train
from seqlab.config.schema import Vocabularies
from seqlab.contracts.model import Model
from seqlab.models.layers.encoder_decoder import EncoderDecoder
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.step import Learner
from tests.tiny import (
    MODELS,
    assert_close,
    estimate,
    flat,
    inputs_of,
    keys_for,
    make_batch,
    make_loss,
    make_model,
    tiny_config,
    uneven_batch,
)

LOSSES = [name for name in registry.LOSSES if name not in ("hard_attention", "ctc", "likelihood")]  # the general ones
PARTICULAR = [("show_attend_tell", "hard_attention"), ("lipnet", "ctc")]
OPTIONS = [
    ("xent", {"r_drop": 1}),
    ("scheduled_sampling", {"passes": "two"}),
    ("reinforce", {"baseline": "learned", "entropy_bonus": 0.1, "kl_penalty": 0.1, "xent_weight": 0.1}),
    ("reinforce", {"baseline": "self_critical", "dropout": True}),
    ("risk", {"candidates": "beam", "samples": 3}),
    ("raml", {"sampler": "edit", "temperature": 2}),
    ("raml", {"sampler": "importance", "temperature": 2}),
]


def check_shapes(model_name, size, name, flags):
    config, batch = tiny_config(model_name, size=size), uneven_batch()
    lips = batch.source["lips"]
    batch.source["lips"] = lips._replace(values=jnp.zeros((*lips.values.shape[:2], 64, 64, 1)))
    module = config.model.build(Vocabularies(50, 50, True, inputs_of(model_name)[0]), jnp.bfloat16)

    def one_update():
        model = Model.create(module, jnp.bfloat16, jax.random.key(0), batch.source)
        learner = Learner(model, make_loss(name, size=50, **flags), config.train, 0, jax.devices()[:1])
        state = learner.initial_state(batch)
        return state, *learner.update(state, batch)

    before, after, statistics = jax.eval_shape(one_update)
    # Any change of shape or type would mean a second compilation.
    assert jax.tree.structure(after) == jax.tree.structure(before)
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(after)] == [(x.shape, x.dtype) for x in jax.tree.leaves(before)]
    assert {x.dtype for x in jax.tree.leaves((after.params, statistics))} == {np.dtype("float32")}
    assert "loss" in statistics


def in_turn(models, others):
    """Pairs in which each of both lists appears at least once."""
    return [(models[at % len(models)], others[at % len(others)]) for at in range(max(len(models), len(others)))]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        pytest.param(*pair, marks=() if pair in in_turn(MODELS, LOSSES) else pytest.mark.slow)
        for pair in itertools.product(MODELS, LOSSES)
    ],
)
def test_every_pair_traces_in_bfloat16(model, name):
    check_shapes(model, "tiny", name, {})


@pytest.mark.parametrize(("model", "name"), PARTICULAR)
def test_the_particular_losses_trace_in_bfloat16(model, name):
    check_shapes(model, "tiny", name, {})


@pytest.mark.slow
@pytest.mark.parametrize(("model", "option"), in_turn(MODELS, OPTIONS))
def test_every_option_traces_in_bfloat16(model, option):
    check_shapes(model, "tiny", *option)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name"), in_turn(MODELS[::-1], LOSSES))
def test_every_loss_and_every_model_gives_a_finite_gradient(model, name):
    loss = make_loss(name)
    found = estimate(loss, make_model(model, dropout=0.1), uneven_batch(), step=1)
    assert np.isfinite(flat(found)).all()
    assert flat(found.gradient if loss.trains("decoder") else found.feedback).any()


@pytest.mark.slow
@pytest.mark.parametrize("size", ["small", "paper"])
@pytest.mark.parametrize("model", MODELS)
def test_every_size_traces(model, size):
    check_shapes(model, size, "xent", {})


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("name", "flags"), [*((name, {}) for name in LOSSES), *OPTIONS])
def test_an_estimate_is_a_sum_over_examples_that_padding_does_not_change(name, flags):
    model, loss, batch = make_model(dropout=0.2), make_loss(name, **flags), uneven_batch()
    state = jax.jit(loss.init)(model, batch, jax.random.key(0))
    whole = estimate(loss, model, batch, step=1, state=state)
    wider = make_batch([[2, 3, 3], [3], [3, 2]], [[3, 2], [2, 2, 3, 3], [3]], 6, 7)._replace(ids=jnp.array([0, 1, 3]))
    alone = jax.jit(lambda row: loss.estimate(model, state, row, keys_for(row), jnp.int32(1)))
    rows = [alone(jax.tree.map(lambda x, at=at: x[at : at + 1], wider)) for at in range(3)]
    assert_close(flat(whole), sum(map(flat, rows)), 1e-9)


class Penalised(EncoderDecoder):
    def teacher_force(self, memory, embeddings, mask, keys):
        prediction = super().teacher_force(memory, embeddings, mask, keys)
        return prediction._replace(penalty=jnp.full(mask.shape[:2], self.get_variable("params", "penalty")))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), [*((name, {}) for name in LOSSES), *OPTIONS[:3]])
def test_a_model_s_penalty_counts_once_for_each_example(name, flags):
    plain, loss = make_model(), make_loss(name, **flags)
    parts = (getattr(plain.module, part) for part in ("target_embedding", "output_embedding", "encoder", "decoder"))
    model = Model({**plain.params, "penalty": jnp.ones(())}, Penalised(*parts), plain.dtype)
    assert estimate(loss, model, uneven_batch()).gradient["penalty"] == pytest.approx(3 * loss.trains("penalty"))


def stored(workdir):
    checkpoints = Checkpoints(workdir)
    return flat([checkpoints._restore(checkpoints.steps()[-1], item, None) for item in ("weights", "state")])


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("model", "name"), [*in_turn(MODELS, LOSSES), *PARTICULAR])
def test_fine_tuning_resumes_exactly_and_ignores_the_device_count(request, model, name, tmp_path):
    warm_start = tmp_path / "warm"
    data = {"text": "toy", "audio": "spoken", "pictures": "pictured", "video": "mouthed"}[inputs_of(model)[0]]
    train({**request.getfixturevalue(data), "model": model, "train.steps": 60, "workdir": warm_start})
    common = {"init_from": warm_start, "loss": name, "train.precision": "float64", "train.batch_tokens": 35}
    common |= {"train.steps": 12, "train.validate_every": 12, "train.log_every": 1, "devices": 1}
    whole, resumed, parallel = (tmp_path / folder for folder in ("whole", "resumed", "parallel"))
    assert np.isfinite(train({**common, "workdir": whole})["loss"])
    # The saved config has the schedules of the whole run.
    train({"config": whole / "config.json", "train.steps": 5, "workdir": resumed, "devices": 1})
    train({"train.steps": 12, "workdir": resumed, "devices": 1})
    train({**common, "workdir": parallel, "devices": 2})

    assert stored(resumed).tobytes() == stored(whole).tobytes()
    # Adam divides by the gradient's size, which magnifies rounding where a gradient should be zero.
    assert_close(stored(parallel), stored(whole), 1e-7)
    run = load(whole, {"checkpoint": "last"})
    assert flat(run.members[0]).tobytes() != flat(load(warm_start).members[0]).astype(float).tobytes()
    assert len(run.decode([example.source for example in run.examples("test")[:2]])) == 2
    logged = json.loads((whole / "metrics.jsonl").read_text().splitlines()[-2])
    assert ({"reward", "length", "entropy", "eos_rate"} <= logged.keys()) == (
        name not in ("xent", "e2e", "bso", "hard_attention", "ctc")
    )
