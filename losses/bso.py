"""Beam-search optimisation (Wiseman and Rush 2016), per target token.

A prefix scores f, the raw output of its last step. The beam runs for the target's length, with no special role for EOS.
Whenever the gold prefix does not beat the K-th on the beam by a margin of 1,

    L += Δ · (1 − f(gold) + f(K-th)),

and the beam restarts from the gold prefix. At the last step the rival is the best hypothesis that is not gold.

The rivals' segments never overlap, since each starts where the last one ended. So a single pass with two slots, gold
and rival, rescores them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import FORBIDDEN, Model, Prediction, State, pick, take_hypotheses
from seqlab.decoding.beam import best_extensions
from seqlab.decoding.stepper import Position, Stepper, constrained, model_stepper
from seqlab.losses.configs import BsoConfig
from seqlab.losses.likelihood import decoder_keys, encode, predict, total_penalty
from seqlab.metrics.rewards.bleu import halving_bleu
from seqlab.metrics.rewards.units import Units

# Δ, of the rival, the gold tokens, and the places since the last restart.
Cost = Callable[[Int[Array, " T"], Int[Array, " T"], Bool[Array, " T"]], Float[Array, ""]]


class Violations(NamedTuple):
    rivals: Int[Array, "B T"]  # the violating segments, end to end
    violated: Bool[Array, "B T"]
    costs: Float[Array, "B T"]
    gold_forbidden: Bool[Array, "B T"]


@dataclass(frozen=True)
class BeamSearchOptimisation(SurrogateLoss):
    config: BsoConfig
    context: LossContext

    def beam_size(self, step: Int[Array, ""]) -> Int[Array, ""]:
        full, every = self.config.beam_size, self.config.grow_every
        return jnp.minimum(2 + step // every, full) if every else jnp.array(full)

    def draw(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""]
    ) -> Violations:
        stepper = _stepper(model, batch, keys, 1 + self.config.beam_size)
        stepper = constrained(stepper, self.context.constraint if self.config.constrained else None, batch.source)
        cost = bleu_cost if self.config.cost == "bleu" else unit_cost
        return find_violations(stepper, batch.target, self.beam_size(step), cost)

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: Batch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: Violations,
    ) -> Surrogate:
        total = margin_loss(_stepper(model, batch, keys, 2), batch.target, drawn, model.scores_of).sum()
        # The parallel pass is here for the model's penalty. If it has none, the compiler drops the pass.
        total += total_penalty(predict(model, batch, batch.target[:, None], keys), batch.real)
        violations = Mean.of(drawn.violated, batch.target != PAD)
        statistics = {"loss": Mean(total, violations.size), "violations": violations}
        statistics["beam_size"] = Mean.of(self.beam_size(step), batch.real)
        if self.config.constrained and self.context.constraint:
            statistics["gold_forbidden"] = Mean.of(drawn.gold_forbidden, batch.target != PAD)
        return Surrogate(total, violations.size, statistics)


def _stepper(model: Model, batch: Batch, keys: Key[Array, " B"], width: int) -> Stepper:
    # All slots share each step's dropout mask, so a path scores the same in whichever slot it is.
    shared = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(keys), width)), decoder_keys(keys, 1))
    stepper = model_stepper(model, encode(model, batch, keys), width, batch.target.shape[1], shared)
    return stepper._replace(state=stepper.reorder(stepper.state, jnp.zeros((len(keys), width), jnp.int32)))


class _Beam(NamedTuple):
    state: State  # of 1 + K slots: the gold prefix, and the beam
    last: Int[Array, "B 1+K"]
    paths: Int[Array, "B K T"]
    live: Bool[Array, "B K"]
    restart: Int[Array, "B 1"]  # the first place after the last violation
    rivals: Int[Array, "B T"]


def find_violations(stepper: Stepper, gold: Int[Array, "B T"], beam_size: Int[Array, ""], cost: Cost) -> Violations:
    """`beam_size` may be anything from 2 to the stepper's width less one. A beam that is not full has no K-th."""
    rows, slots, places = len(gold), jnp.arange(stepper.width - 1), jnp.arange(gold.shape[1], dtype=jnp.int32)
    lengths = (gold != PAD).sum(axis=-1)

    def step(beam: _Beam, position: Position) -> tuple[_Beam, tuple[Array, Array, Array]]:
        prediction, state = stepper.advance(beam.state, beam.last, position)
        wanted = gold[:, position, None]
        gold_score = pick(prediction.scores[:, 0], wanted[:, 0])
        candidates = jnp.where(beam.live[..., None], prediction.scores[:, 1:], -jnp.inf)
        scores, parents, tokens = best_extensions(candidates, len(slots))
        paths = take_hypotheses(beam.paths, parents).at[:, :, position].set(tokens)

        gold_leads = (paths[:, 0] == gold).all(axis=-1, where=places <= position)
        rank = jnp.where(position == lengths - 1, gold_leads, beam_size - 1)
        rival, rival_score = (x[:, 0] for x in take_hypotheses((paths, scores), rank[:, None]))
        violated = (position < lengths) & (1 - gold_score + rival_score > 0)
        # A gold token that the constraint forbids has left the beam, even if the beam is not full.
        forbidden = (position < lengths) & (gold_score < FORBIDDEN / 2)
        segment, restarts = (beam.restart <= places) & (places <= position), (violated | forbidden)[:, None]

        parents = jnp.pad(jnp.where(restarts, 0, 1 + parents), [(0, 0), (1, 0)])
        following = _Beam(
            state=stepper.reorder(state, parents),
            last=jnp.concatenate([wanted, jnp.where(restarts, wanted, tokens)], axis=1),
            paths=jnp.where(restarts[..., None], gold[:, None], paths),
            live=jnp.where(restarts, slots == 0, jnp.isfinite(scores) & (slots < beam_size)),
            restart=jnp.where(restarts, position + 1, beam.restart),
            rivals=jnp.where(violated[:, None] & segment, rival, beam.rivals),
        )
        costs = jnp.where(violated & ~forbidden, jax.vmap(cost)(rival, gold, segment), 0)
        return following, (violated | forbidden, costs, forbidden)

    last, paths = jnp.full((rows, stepper.width), PAD, jnp.int32), jnp.repeat(gold[:, None], len(slots), axis=1)
    start = _Beam(stepper.state, last, paths, jnp.tile(slots == 0, (rows, 1)), jnp.zeros((rows, 1), jnp.int32), gold)
    end, columns = jax.lax.scan(step, start, places)
    return Violations(end.rivals, *(x.T for x in columns))


def margin_loss(
    stepper: Stepper, gold: Int[Array, "B T"], violations: Violations, scores_of: Callable[[Prediction, Array], Array]
) -> Float[Array, " B"]:
    """Rescores gold and rivals with a stepper of two slots. After a violation the rival takes the gold state.

    There is no softmax, so a step needs two scores, and neither pass needs the rest of the vocabulary.
    """

    def step(carry: tuple[State, Array], column: tuple[Array, Array, Position]) -> tuple[tuple[State, Array], Any]:
        tokens, violated, position = column
        prediction, state = stepper.advance(*carry, position)
        parents = jnp.where(violated[:, None], 0, jnp.arange(2, dtype=jnp.int32))
        return (stepper.reorder(state, parents), take_hypotheses(tokens, parents)), prediction

    pairs = jnp.stack([gold.T, violations.rivals.T], axis=-1)
    columns = pairs, violations.violated.T, jnp.arange(len(pairs), dtype=jnp.int32)
    scores = scores_of(jax.lax.scan(step, (stepper.state, jnp.full_like(pairs[0], PAD)), columns)[1], pairs)
    margins = 1 - scores[..., 0] + scores[..., 1]
    return jnp.where(violations.violated, violations.costs * margins.T, 0).sum(axis=-1)


def unit_cost(rival: Int[Array, " T"], gold: Int[Array, " T"], segment: Bool[Array, " T"]) -> Float[Array, ""]:
    return jnp.ones(())


def bleu_cost(rival: Int[Array, " T"], gold: Int[Array, " T"], segment: Bool[Array, " T"]) -> Float[Array, ""]:
    """1 − BLEU over tokens, EOS included: a segment may start or end inside a word."""
    hypothesis, reference = (Units(tokens.astype(jnp.uint32), segment, segment.sum()) for tokens in (rival, gold))
    return 1 - halving_bleu(hypothesis, jax.tree.map(lambda x: x[None], reference), jnp.array([True]))
