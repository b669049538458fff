"""What a search sees of a model: scores for the next token, given the last. Wrappers change those scores."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import EOS
from seqlab.contracts.model import FORBIDDEN, Memory, Model, Prediction, State

Carry = TypeVar("Carry")
Position = Int[Array, ""]


class Stepper(NamedTuple):
    state: State
    advance: Callable[[State, Int[Array, "B K"], Position], tuple[Prediction, State]]
    reorder: Callable[[State, Int[Array, "B K"]], State]
    width: int  # K
    length: int  # T


class Hypotheses(NamedTuple):
    tokens: Int[Array, "B K T"]  # end in EOS, then PAD, unless the length limit cut them
    scores: Float[Array, "B K"]


def model_stepper(
    model: Model, memory: Memory, width: int, length: int, keys: Key[Array, "B K"] | None = None
) -> Stepper:
    """Gives the model's raw scores."""

    def advance(state: State, tokens: Int[Array, "B K"], position: Position) -> tuple[Prediction, State]:
        return model.step(memory, state, model.embed(tokens), keys)

    return Stepper(model.init_state(memory, width, length), advance, model.reorder, width, length)


def map_scores(stepper: Stepper, change: Callable[[Float[Array, "B K V"], Position], Array]) -> Stepper:
    def advance(state: State, tokens: Int[Array, "B K"], position: Position) -> tuple[Prediction, State]:
        prediction, state = stepper.advance(state, tokens, position)
        return prediction._replace(scores=change(prediction.scores, position)), state

    return stepper._replace(advance=advance)


def normalised(stepper: Stepper) -> Stepper:
    """Gives log-probabilities."""
    return map_scores(stepper, lambda scores, _: jax.nn.log_softmax(scores))


def with_min_length(stepper: Stepper, min_length: int) -> Stepper:
    def forbid_early_end(scores: Float[Array, "B K V"], position: Position) -> Float[Array, "B K V"]:
        return jnp.where((jnp.arange(scores.shape[-1]) == EOS) & (position < min_length), FORBIDDEN, scores)

    return map_scores(stepper, forbid_early_end) if min_length else stepper


def run_until(
    done: Callable[[Carry], Bool[Array, ""]], step: Callable[[Carry, Position], Carry], carry: Carry, length: int
) -> Carry:
    """Steps through positions 0, 1, … until `done`, which must hold by `length`. Later steps must change no result."""
    stride = steps_between_tests()

    def several(loop: tuple[Position, Carry]) -> tuple[Position, Carry]:
        start, carry = loop
        return start + stride, jax.lax.fori_loop(0, stride, lambda offset, c: step(c, start + offset), carry)

    return jax.lax.while_loop(lambda loop: (loop[0] < length) & ~done(loop[1]), several, (jnp.int32(0), carry))[1]


def steps_between_tests() -> int:
    # A GPU waits for the host at each test of a loop whose length it does not know.
    return 4 if jax.default_backend() == "gpu" else 1
