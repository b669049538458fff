import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import seqlab
from seqlab import UserError, machine
from seqlab.config.schema import DecodeConfig, Vocabularies
from seqlab.contracts.batch import EOS, PAD
from seqlab.decoding import decoder
from seqlab.decoding.constraints import Permutation, Subsequence
from seqlab.decoding.rules import ActorRule
from seqlab.decoding.search import Member, Plan, log_probability, search
from seqlab.decoding.steering import annealed_noise, create_actor
from tests.tiny import FAMILIES, OUTPUTS, assert_close, make_batch, make_model, one_example, step_log_probs

pytestmark = pytest.mark.usefixtures("float64")


def sources():
    return make_batch([[2, 3, 3], [3], [3, 2], [2, 2, 2], [2], [3, 3, 2]], [[2]] * 6)


def run(members, batch, length=3, constraint=None, utility=None, **options):
    plan = Plan(DecodeConfig(**options), length, constraint, utility)
    return jax.device_get(search(members, batch.source, jnp.full(len(batch.ids), length), batch.ids, 0, plan))


def output_log_probs(model, batch):
    return np.asarray(jax.jit(step_log_probs)(model, batch.source, OUTPUTS))


def test_an_ensemble_averages_the_probabilities_of_each_step():
    models, batch = [make_model(name) for name in ("lstm", "transformer")], one_example()
    steps = np.mean([np.exp(output_log_probs(model, batch)[0]) for model in models], axis=0)
    expected = np.log(steps).sum(axis=-1)
    found = run([Member(model) for model in models], batch, beam_size=15, n_best=15, length_penalty=0)
    assert found.tokens[0].tolist() == OUTPUTS[np.argsort(-expected)].tolist()
    assert_close(found.scores[0], np.sort(expected)[::-1])


def test_shallow_fusion_ranks_by_both_models_and_reports_the_first_one_s_probability():
    model, language_model, batch = make_model(), make_model(kind="nothing"), one_example()
    own, other = (output_log_probs(one, batch)[0].sum(axis=-1) for one in (model, language_model))
    plan = Plan(DecodeConfig(beam_size=15, n_best=15, length_penalty=0, lm_weight=0.7), 3)
    found = search([Member(model)], batch.source, jnp.array([3]), batch.ids, 0, plan, Member(language_model))
    order = np.argsort(-own - 0.7 * other)
    assert found.tokens[0].tolist() == OUTPUTS[order].tolist() != OUTPUTS[np.argsort(-own)].tolist()
    assert_close(found.scores[0], (own + 0.7 * other)[order])
    assert_close(found.log_probs[0], own[order])


def test_a_coverage_penalty_needs_attention():
    with pytest.raises(UserError, match="has none"):
        run([Member(make_model("bytenet"))], one_example(), coverage_penalty=0.2)


def test_log_probabilities_of_given_outputs():
    model, batch = make_model(), make_batch([[2, 3, 3]] * 15, [[2]] * 15)
    expected = output_log_probs(model, one_example())[0].sum(axis=-1)
    assert_close(log_probability([Member(model)], batch.source, OUTPUTS), expected)


def test_npad_is_greedy_without_noise_and_never_less_likely_with_it():
    model, batch = make_model(), sources()
    greedy = run([Member(model)], batch, method="greedy")
    assert (run([Member(model)], batch, method="npad", candidates=3, noise=0).tokens == greedy.tokens).all()
    noisy = run([Member(model)], batch, method="npad", candidates=32, noise=3)
    assert (noisy.scores >= greedy.scores - 1e-12).all()
    assert (noisy.scores > greedy.scores + 1e-3).any()
    which = (noisy.tokens == OUTPUTS).all(axis=-1)
    assert_close(noisy.scores[:, 0], output_log_probs(model, batch).sum(axis=-1)[which])


def test_noise_falls_as_one_over_the_step():
    steer = annealed_noise(jax.random.split(jax.random.key(0), (50, 2)), jnp.array([0, 0.6]), 200)
    for position in (0, 3):
        assert steer(None, position).std(axis=(0, 2)).tolist() == pytest.approx([0, 0.6 / (position + 1)], rel=0.03)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_new_actor_decodes_as_the_model_alone(name):
    model, batch = make_model(name), sources()
    size = jax.eval_shape(lambda: model.blank_features(model.encode(batch.source), 1)).shape[-1]
    weights = create_actor(jax.random.key(0), size, 4, model.offset_size())
    plain = run([Member(model)], batch, method="greedy")
    assert_close(run([Member(model, weights, ActorRule())], batch, method="greedy").scores, plain.scores)
    weights["output"] = jax.random.normal(jax.random.key(1), weights["output"].shape)
    assert not np.allclose(run([Member(model, weights, ActorRule())], batch, method="greedy").scores, plain.scores)


def test_mbr_picks_the_sample_of_highest_expected_utility():
    def utility(hypotheses, references):  # not symmetric, so that swapping the two roles shows
        return ((hypotheses == references) * jnp.array([1, 2.1, 4.3]) * references).sum(axis=-1) - 0.7 * hypotheses[
            ..., 0
        ]

    members, batch = [Member(make_model())], sources()
    samples = run(members, batch, method="sample", n_best=8).tokens
    found = run(members, batch, utility=utility, method="mbr", candidates=8, n_best=2)
    for row, own in enumerate(samples):
        means = {tuple(a): np.mean([utility(a, b) for b in own]) for a in own}
        assert_close(found.scores[row], sorted(means.values(), reverse=True)[:2])
        assert_close(found.scores[row], [means[tuple(tokens)] for tokens in found.tokens[row]])


def test_no_output_ends_before_the_minimum_length():
    found = run([Member(make_model())], one_example(), beam_size=15, n_best=15, min_length=2)
    allowed = OUTPUTS[(OUTPUTS > EOS).sum(axis=1) >= 2]
    assert sorted(found.tokens[np.isfinite(found.scores)].tolist()) == sorted(allowed.tolist())


@pytest.mark.parametrize(
    ("constraint", "legal"),
    [
        (Permutation, itertools.permutations),
        (Subsequence, lambda s: (c for n in range(len(s) + 1) for c in itertools.combinations(s, n))),
    ],
)
def test_a_constrained_beam_finds_exactly_the_legal_outputs(constraint, legal):
    words = [[3, 2, 3, 4], [4, 2]]
    batch, members = make_batch(words, [[2]] * 2), [Member(make_model(size=6))]
    found = run(members, batch, 6, constraint(Vocabularies(6, 6, True)), beam_size=20, n_best=20)
    for row, source in enumerate(words):
        outputs = [tuple(path[path != PAD]) for path in found.tokens[row][np.isfinite(found.scores[row])]]
        assert sorted(outputs) == sorted({(*output, EOS) for output in legal(source)})
    with pytest.raises(UserError, match="source_vocab=shared"):
        constraint(Vocabularies(6, 6, False))


@pytest.mark.parametrize("method", ["beam", "sample"])
def test_searching_in_lanes_changes_no_output(trained, monkeypatch, method):
    run, lines = seqlab.load(trained), ["red cat", "", "dog blue green", "grün"] * 16
    found = []
    for cores in (1, 3):
        monkeypatch.setattr(machine, "count_cores", lambda cores=cores: cores)
        assert machine.count_lanes(48, decoder._FEWEST_IN_A_LANE) == cores
        found.append(run.decode(lines, method=method))
    assert found[0] == found[1]
