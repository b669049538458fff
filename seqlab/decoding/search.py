"""The compiled entry points of decoding: every `--decode.method`, for one model or an ensemble."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PyTree

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import PAD, Source
from seqlab.contracts.constraint import Constraint
from seqlab.contracts.keys import branch, example_keys
from seqlab.contracts.model import Model
from seqlab.contracts.reward import Reward
from seqlab.decoding.beam import beam_search, best_of
from seqlab.decoding.ctc import best_path, ctc_stepper
from seqlab.decoding.rules import Rule
from seqlab.decoding.sampling import distinct, force, likeliest, rollout, sampler
from seqlab.decoding.steering import chain_noise
from seqlab.decoding.stepper import (
    Hypotheses,
    Steer,
    Stepper,
    constrained,
    ensemble,
    fused,
    model_stepper,
    normalised,
    with_min_length,
)
from seqlab.errors import UserError


@struct.dataclass
class Member:
    """One trained model, with the way to decode it."""

    model: Model
    weights: PyTree = None  # the rule's own
    rule: Rule = struct.field(pytree_node=False, default=Rule())

    def stepper(
        self, source: Source, width: int, length: int, extra: Sequence[Steer] = (), ctc_weight: float = 0.0
    ) -> Stepper:
        model, steers = self.model.detached(), [*self.rule.steers(self.weights), *extra]
        memory = model.encode(self.rule.prepare(source))
        if model.module.kind == "ctc":
            return ctc_stepper(memory, width, length)
        stepper, frames = model_stepper(model, memory, width, length, steers=steers), model.ctc_frames(memory)
        if not self.rule.probabilistic:
            return stepper
        if frames is None or not ctc_weight:
            return normalised(stepper)
        return fused(normalised(stepper), ctc_stepper(frames, width, length), (1 - ctc_weight, ctc_weight))

    def has_ctc_head(self, source: Source) -> bool:
        """Beside a decoder."""
        frames = jax.eval_shape(lambda: self.model.ctc_frames(self.model.encode(source)))
        return self.model.module.kind == "stepwise" and frames is not None


class Plan(NamedTuple):
    """What a search is compiled for."""

    options: DecodeConfig
    length: int  # room for the longest output
    constraint: Constraint | None = None
    utility: Reward | None = None  # for minimum Bayes risk


@jax.jit(static_argnames="plan")
def search(
    members: Sequence[Member],
    source: Source,
    limits: Int[Array, " B"],
    ids: Int[Array, " B"],
    seed: int,
    plan: Plan,
    language_model: Member | None = None,
) -> Hypotheses:
    """`n_best` outputs per example, of at most `limits` tokens. A `language_model` is fused into a beam search."""
    options, keys = plan.options, example_keys(jax.random.key(seed), ids)

    def stepper(width: int, extra: Callable[[Model], list[Steer]] = lambda model: [], ctc: float = 0.0) -> Stepper:
        joined = ensemble([member.stepper(source, width, plan.length, extra(member.model), ctc) for member in members])
        return with_min_length(constrained(joined, plan.constraint, source), options.min_length)

    def sample(count: int) -> Hypotheses:
        choose = sampler(branch(keys, "sample", count), plan.length, options.temperature, options.top_k, options.top_p)
        return rollout(stepper(count), choose, limits)

    if options.method == "sample":
        return sample(options.n_best)
    if options.method == "mbr":
        assert plan.utility is not None
        found = sample(options.candidates)
        return _best_distinct(found._replace(scores=expected_utility(plan.utility, found.tokens)), options.n_best)
    if options.method == "npad":
        # The first chain has no noise, so the result is never less likely than the greedy one.
        width = options.candidates
        noisy = stepper(width, lambda model: [chain_noise(keys, width, options.noise, model.offset_size())])
        # The noise only proposes. Chains are judged by the model without it.
        chains = rollout(noisy, likeliest, limits).tokens
        return _best_distinct(force(stepper(width), chains, limits), options.n_best)
    unguided = options.method == "greedy" and plan.constraint is None and not options.min_length
    if unguided and [member.model.module.kind for member in members] == ["ctc"]:
        return force(stepper(1), best_path(members[0].model.detached().encode(source), plan.length)[:, None], limits)
    ctc_weight = options.ctc_weight if any(member.has_ctc_head(source) for member in members) else 0.0
    guided = stepper(options.width, ctc=ctc_weight)
    if language_model is not None:
        guided = fused(guided, language_model.stepper(source, options.width, plan.length), (1, options.lm_weight))
    found = _best(guided, members[0].rule, options, limits)
    if language_model is None and not ctc_weight:
        return found
    return found._replace(log_probs=force(stepper(found.tokens.shape[1]), found.tokens, limits).log_probs)


def _best(stepper: Stepper, rule: Rule, options: DecodeConfig, limits: Int[Array, " B"]) -> Hypotheses:
    if stepper.width == 1:
        return rollout(stepper, likeliest, limits)
    if options.coverage_penalty and not stepper.source_mask.size:
        raise UserError("--decode.coverage_penalty needs attention over the source, and this model has none.")
    return beam_search(stepper, limits, rule.ranking(options), options.n_best)


@jax.jit
def log_probability(members: Sequence[Member], source: Source, targets: Int[Array, "B T"]) -> Float[Array, " B"]:
    stepper = ensemble([member.stepper(source, 1, targets.shape[1]) for member in members])
    return force(stepper, targets[:, None], (targets != PAD).sum(axis=-1)).log_probs[:, 0]


@jax.jit
def attention_maps(member: Member, source: Source, targets: Int[Array, "B T"]) -> tuple[dict[str, Array], Array]:
    """With the mask of the source positions."""
    model, source = member.model, member.rule.prepare(source)
    return model.attention_maps(source, targets), model.source_mask(model.encode(source))


def expected_utility(utility: Reward, samples: Int[Array, "B K T"]) -> Float[Array, "B K"]:
    """Each sample's mean reward when every sample in turn is the reference (Eikema and Aziz 2020)."""
    return jax.lax.map(lambda reference: utility(samples, reference[:, None]), samples.swapaxes(0, 1)).mean(axis=0)


def _best_distinct(found: Hypotheses, count: int) -> Hypotheses:
    return best_of(found._replace(scores=jnp.where(distinct(found.tokens), found.scores, -jnp.inf)), count)
