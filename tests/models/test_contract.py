"""What every registered model must do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.contracts.batch import PAD
from seqlab.contracts.keys import branch
from seqlab.contracts.model import take_hypotheses
from seqlab.decoding.stepper import follow, model_stepper
from tests.tiny import MODELS, OUTPUTS, assert_close, keys_for, make_batch, make_model, step_log_probs, uneven_batch

pytestmark = pytest.mark.usefixtures("float64")

VARIANTS = [
    *((name, {}) for name in MODELS),
    ("examples.pooling_model", {}),
    ("transformer", {"norm": "post", "tie_embeddings": False}),
    ("lstm", {"attention": "bahdanau", "encoder_layers": 2, "decoder_layers": 2}),
    ("lstm", {"input_feeding": False}),
]


@pytest.mark.parametrize(("name", "flags"), VARIANTS)
def test_cached_steps_equal_the_teacher_forced_pass_with_dropout_too(name, flags):
    model, batch = make_model(name, dropout=0.3, **flags), uneven_batch()
    tokens = jnp.asarray(np.random.default_rng(0).integers(1, 4, (4, 2, 5)), jnp.int32)

    @jax.jit
    def both(model, keys):
        memory, slots = model.encode(batch.source, keys), branch(keys, "slots", 2)
        return follow(model_stepper(model, memory, 2, 5, slots), tokens), model.predict(memory, tokens, slots)

    stepped, parallel = both(model, keys_for(batch))
    for field in ("scores", "features", "attention"):
        assert_close(getattr(stepped, field), getattr(parallel, field))
    assert not np.allclose(parallel.scores, both(model, keys_for(batch, seed=1))[1].scores)


@pytest.mark.parametrize("name", MODELS)
def test_padding_and_batch_mates_change_nothing(name):
    @jax.jit
    def first_row(model, batch):
        keys = keys_for(batch)
        prediction = model.predict(model.encode(batch.source, keys), batch.target[:, None], keys[:, None])
        return prediction.scores[0, 0, :3], prediction.attention[0, 0, :3]

    model = make_model(name, dropout=0.3)
    crowded = make_batch([[2, 3], [3, 3, 3, 2], None], [[3, 2], [2] * 5, None], source_length=7, target_length=8)
    # What lies past a source's length need not even be PAD.
    stream = crowded.source["text"]
    crowded = crowded._replace(source={"text": stream._replace(values=stream.values.at[0, 3:].set(3))})
    scores, attention = first_row(model, crowded)
    alone = first_row(model, make_batch([[2, 3]], [[3, 2]]))
    assert_close(scores, alone[0])
    assert_close(attention, np.pad(alone[1], [(0, 0), (0, 4)]))
    assert_close(attention.sum(axis=-1), np.ones(3))


@pytest.mark.parametrize("name", MODELS)
def test_all_outputs_have_a_total_probability_of_one(name):
    @jax.jit
    def total(model):
        scores = model.predict(model.encode(uneven_batch().source), jnp.tile(OUTPUTS, (4, 1, 1))).scores
        log_probs = (jax.nn.log_softmax(scores) * jax.nn.one_hot(OUTPUTS, 4)).sum(axis=-1)
        return log_probs.sum(axis=-1, where=OUTPUTS != PAD), step_log_probs(model, uneven_batch().source, OUTPUTS)

    parallel, stepped = total(make_model(name))
    assert_close(np.exp(parallel).sum(axis=1), np.ones(4))
    assert_close(parallel, stepped.sum(axis=-1))


@pytest.mark.parametrize("name", MODELS)
def test_reordered_hypotheses_continue_from_their_parents(name):
    random = np.random.default_rng(0)
    parents, tokens = random.integers(0, 3, (5, 4, 3), np.int32), random.integers(1, 4, (5, 4, 3), np.int32)

    @jax.jit
    def both(model):
        memory = model.encode(uneven_batch().source)
        stepper = model_stepper(model, memory, 3, 6)

        def step(carry, column):
            (state, last, paths), (position, parent, token) = carry, column
            state = stepper.reorder(stepper.advance(state, last, position)[1], parent)
            return (state, token, take_hypotheses(paths, parent).at[:, :, position].set(token)), None

        paths = jnp.zeros((4, 3, 6), jnp.int32)
        start = stepper.reorder(stepper.state, paths[..., 0]), paths[..., 0], paths
        state, last, paths = jax.lax.scan(step, start, (jnp.arange(5), parents, tokens))[0]
        return stepper.advance(state, last, 5)[0].scores, model.predict(memory, paths).scores[:, :, 5]

    assert_close(*both(make_model(name)))


@pytest.mark.parametrize("name", MODELS)
def test_an_offset_moves_the_scores_unless_it_is_zero(name):
    model = make_model(name)

    @jax.jit
    def scores(offset):
        memory = model.encode(uneven_batch().source)
        return model.step(memory, model.init_state(memory, 1, 1), model.embed(jnp.zeros((4, 1), int)), None, offset)[0][
            0
        ]

    offset = np.random.default_rng(0).normal(size=(4, 1, model.offset_size()))
    assert_close(scores(0 * offset), scores(None))
    assert np.abs(scores(offset) - scores(None)).max() > 1e-3
