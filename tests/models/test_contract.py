"""What every registered model must do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqlab.contracts.batch import PAD
from seqlab.contracts.keys import branch
from seqlab.contracts.model import take_hypotheses
from seqlab.decoding.stepper import follow, model_stepper
from tests.tiny import (
    MODELS,
    OUTPUTS,
    assert_close,
    flat,
    inputs_of,
    keys_for,
    make_batch,
    make_model,
    one_example,
    step_log_probs,
    uneven_batch,
)

pytestmark = pytest.mark.usefixtures("float64")

USUAL = [(name, {}) for name in MODELS]
OTHER_INPUTS = [(name, {"kind": kind}) for name in MODELS for kind in inputs_of(name)[1:]]
VARIANTS = [
    ("examples.pooling_model", {}),
    ("transformer", {"norm": "post", "tie_embeddings": False}),
    ("lstm", {"attention": "bahdanau", "encoder_layers": 2, "decoder_layers": 2}),
    ("lstm", {"input_feeding": False}),
    ("lstm", {"attention": "vinyals", "encoder": "reversed"}),
    ("gnmt", {"context": "previous", "decoder_layers": 3}),
    ("t5", {"feed_forward": "gated-gelu", "tie_embeddings": False}),
]
LONG = 9  # steps: past the longest buffer and the longest relative distance of any tiny model


def cases(pairs, *marks):
    return [pytest.param(*pair, id="-".join(map(str, [pair[0], *pair[1].values()])), marks=marks) for pair in pairs]


REGISTERED = cases(USUAL) + cases(OTHER_INPUTS, pytest.mark.slow)
every_model = pytest.mark.parametrize(("name", "flags"), REGISTERED)
every_variant = pytest.mark.parametrize(("name", "flags"), REGISTERED + cases(VARIANTS, pytest.mark.slow))


@every_model
def test_a_score_depends_on_every_input_in_its_field_and_on_no_other(name, flags):
    model, random = make_model(name, **flags), np.random.default_rng(0)

    @jax.jit
    def influence(embeddings, weights):
        memory = model.encode(one_example().source)
        mask = jnp.ones(embeddings.shape[:3], bool)
        # Hypothesis k is asked only for its score at step k, so one backward pass gives the whole table.
        gradient = jax.grad(lambda x: (jnp.diagonal(model.teacher_force(memory, x, mask).scores[0]) * weights).sum())
        return jnp.abs(gradient(embeddings)[0]).sum(axis=-1)

    shape = (1, LONG, LONG, jax.eval_shape(model.embed, 0).shape[-1])
    found = sum(influence(random.normal(size=shape), random.normal(size=(4, LONG))) for _ in range(3))
    windows = getattr(model.module.decoder, "windows", None)
    field = 1 + sum((kernel - 1) * dilation for _, kernel, dilation in windows()) if windows else LONG
    np.testing.assert_array_equal(found > 0, np.tri(LONG) - np.tri(LONG, k=-field))


@every_variant
def test_cached_steps_equal_the_teacher_forced_pass_with_dropout_too(name, flags):
    model, batch = make_model(name, dropout=0.3, **flags), uneven_batch()
    tokens = jnp.asarray(np.random.default_rng(0).integers(1, 4, (4, 2, LONG)), jnp.int32)

    @jax.jit
    def both(model, keys):
        memory, slots = model.encode(batch.source, keys), branch(keys, "slots", 2)
        return follow(model_stepper(model, memory, 2, LONG, slots), tokens), model.predict(memory, tokens, slots)

    stepped, parallel = both(model, keys_for(batch))
    assert_close(flat(stepped[:3]), flat(parallel[:3]))
    assert not np.allclose(parallel.scores, both(model, keys_for(batch, seed=1))[1].scores)


@every_model
def test_the_scores_of_chosen_tokens_are_those_among_all(name, flags):
    model, batch = make_model(name, **flags), uneven_batch()
    tokens = np.random.default_rng(0).integers(1, 4, (4, 2), np.int32)

    @jax.jit
    def both(model):
        memory = model.encode(batch.source)
        prediction, _ = model.step(memory, model.init_state(memory, 2, 1), model.embed(tokens))
        return model.scores_of(prediction, tokens), prediction.scores

    chosen, scores = both(model)
    assert_close(chosen, np.take_along_axis(scores, tokens[..., None], axis=-1)[..., 0])


@every_model
def test_padding_and_batch_mates_change_nothing(name, flags):
    @jax.jit
    def first_row(model, batch):
        keys = keys_for(batch)
        memory = model.encode(batch.source, keys)
        prediction = model.predict(memory, batch.target[:, None], keys[:, None])
        return prediction.scores[0, 0, :3], prediction.attention[0, 0, :3], model.source_mask(memory)[0]

    model = make_model(name, dropout=0.3, **flags)
    crowded = make_batch([[2, 3], [3, 3, 3, 2], None], [[3, 2], [2] * 5, None], source_length=7, target_length=8)
    # What lies past a source's length need not even be PAD.
    stream = crowded.source["text"]
    crowded = crowded._replace(
        source={**crowded.source, "text": stream._replace(values=stream.values.at[0, 3:].set(3))}
    )
    scores, attention, real = first_row(model, crowded)
    alone = first_row(model, make_batch([[2, 3]], [[3, 2]]))
    assert_close(scores, alone[0])
    if attention.size:
        assert_close(attention[:, real], alone[1])
        assert_close(attention.sum(axis=-1), np.ones(3))


@every_model
def test_all_outputs_have_a_total_probability_of_one(name, flags):
    @jax.jit
    def total(model):
        scores = model.predict(model.encode(uneven_batch().source), jnp.tile(OUTPUTS, (4, 1, 1))).scores
        log_probs = (jax.nn.log_softmax(scores) * jax.nn.one_hot(OUTPUTS, 4)).sum(axis=-1)
        return log_probs.sum(axis=-1, where=OUTPUTS != PAD), step_log_probs(model, uneven_batch().source, OUTPUTS)

    parallel, stepped = total(make_model(name, **flags))
    assert_close(np.exp(parallel).sum(axis=1), np.ones(4))
    assert_close(parallel, stepped.sum(axis=-1))


@pytest.mark.slow
@every_model
def test_reordered_hypotheses_continue_from_their_parents(name, flags):
    random = np.random.default_rng(0)
    parents, tokens = random.integers(0, 3, (LONG, 4, 3), np.int32), random.integers(1, 4, (LONG, 4, 3), np.int32)

    @jax.jit
    def both(model):
        memory = model.encode(uneven_batch().source)
        stepper = model_stepper(model, memory, 3, LONG + 1)

        def step(carry, column):
            (state, last, paths), (position, parent, token) = carry, column
            state = stepper.reorder(stepper.advance(state, last, position)[1], parent)
            return (state, token, take_hypotheses(paths, parent).at[:, :, position].set(token)), None

        paths = jnp.zeros((4, 3, LONG + 1), jnp.int32)
        start = stepper.reorder(stepper.state, paths[..., 0]), paths[..., 0], paths
        state, last, paths = jax.lax.scan(step, start, (jnp.arange(LONG), parents, tokens))[0]
        return stepper.advance(state, last, LONG)[0].scores, model.predict(memory, paths).scores[:, :, LONG]

    assert_close(*both(make_model(name, **flags)))


@pytest.mark.slow
@every_model
def test_an_offset_moves_the_scores_unless_it_is_zero(name, flags):
    @jax.jit
    def scores(model, offset):
        memory, start = model.encode(uneven_batch().source), model.embed(jnp.zeros((4, 1), int))
        return model.step(memory, model.init_state(memory, 1, 1), start, None, offset)[0].scores

    model = make_model(name, **flags)
    offset = np.random.default_rng(0).normal(size=(4, 1, model.offset_size()))
    assert_close(scores(model, 0 * offset), scores(model, None))
    assert np.abs(scores(model, offset) - scores(model, None)).max() > 1e-3


@every_model
def test_a_step_s_state_grows_with_the_length_only_to_attend_to_itself(name, flags):
    model, batch = make_model(name, **flags), one_example()

    def size(length):
        state = jax.eval_shape(lambda: model.init_state(model.encode(batch.source), 2, length))
        return sum(x.size for x in jax.tree.leaves(state))

    attends_to_itself = "decoder" in jax.eval_shape(model.attention_maps, batch.source, batch.target)
    assert (size(512) > size(32)) == attends_to_itself
