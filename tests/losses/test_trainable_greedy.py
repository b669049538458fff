import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from seqlab.config.schema import TrainConfig
from seqlab.decoding.sampling import likeliest, rollout
from seqlab.decoding.steering import actor
from seqlab.decoding.stepper import follow, model_stepper
from seqlab.losses.rollouts import padded_to, sample_limits
from seqlab.losses.trainable_greedy import TrainableGreedy, critic_aware_weights
from seqlab.training.step import Learner
from tests.tiny import flat, keys_for, make_loss, make_model, one_example, uneven_batch


def train(loss, model, batch, steps):
    learner = Learner(model, loss, TrainConfig(weight_decay=0.5), 0, jax.devices()[:1])
    state, history = learner.initial_state(batch), []
    for _ in range(steps):
        state, statistics = learner.update(state, batch)
        history.append(jax.device_get((state.loss["decoding"], statistics)))
    return state, history


def test_with_a_new_actor_and_no_noise_the_rollouts_are_greedy():
    model, batch, loss = make_model(), uneven_batch(), make_loss("trainable_greedy", noise=0, samples=2)
    drawn = jax.jit(lambda: loss.draw(model, loss.init(model, batch, jax.random.key(0)), batch, keys_for(batch), 0))()
    limits, length = sample_limits(batch, 1.25)
    greedy = jax.jit(lambda: rollout(model_stepper(model, model.encode(batch.source), 2, length), likeliest, limits))()
    assert (drawn[:, 1:] == greedy.tokens).all()
    assert (drawn[:, 0] == padded_to(batch.target, length)).all()


def test_critic_aware_weights():
    errors = jnp.array([[0.0, 0.1, 5.0], [2.0, 2.0, 2.1]])
    np.testing.assert_allclose(critic_aware_weights(errors, 1e9), np.full((2, 3), 1 / 3), rtol=1e-6)
    expected = np.array([[1, 1 / np.e, 0], [1, 1, 1 / np.e]])
    np.testing.assert_allclose(critic_aware_weights(errors, 0.1), expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_the_critic_learns_the_actor_moves_in_its_turn_and_the_model_stays_bit_identical():
    model = make_model()
    state, history = train(make_loss("trainable_greedy", critic_units=16, critic_steps=3), model, uneven_batch(), 90)
    assert flat(state.params).tobytes() == flat(state.average).tobytes() == flat(model.params).tobytes()
    moved = [(flat(a[0]) != flat(b[0])).any() for a, b in itertools.pairwise(history[:7])]
    assert moved == [False, True, False, False, True, False]
    errors = [statistics["critic_error"].total for _, statistics in history]
    assert np.mean(errors[-10:]) < errors[0] / 4


def test_a_quadratic_critic_drives_the_actor_to_its_optimum():
    model, batch = make_model(), one_example()
    optimum = 0.5 * jax.random.normal(jax.random.key(0), (model.offset_size(),))

    def first_features(steer):
        stepper = model_stepper(model, model.encode(batch.source), 1, 3, steers=[steer])
        return follow(stepper, batch.target[:, None]).features[0, 0, 0]

    wanted = first_features(lambda features, position: optimum)

    class Quadratic(nn.Module):
        def __call__(self, features, *_):
            return -((features[:, :, 0] - wanted) ** 2).sum(axis=-1)

    class WithStandIn(TrainableGreedy):
        critic = Quadratic()

    plain = make_loss("trainable_greedy", noise=0, samples=1, critic_steps=1, actor_rate=2e-3)
    _, history = train(WithStandIn(plain.config, plain.context), model, batch, 400)
    first, last = (((first_features(actor(history[at][0])) - wanted) ** 2).sum() for at in (0, -1))
    assert last < first / 100
