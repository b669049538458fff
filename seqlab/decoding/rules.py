"""How a trained model is decoded. A loss that changes what the scores mean supplies its own rule."""

from dataclasses import dataclass

from jaxtyping import Array, Int, Key, PyTree

from seqlab.config.schema import DecodeConfig
from seqlab.contracts.batch import Source
from seqlab.contracts.keys import branch
from seqlab.contracts.model import Model
from seqlab.decoding.beam import beam_search
from seqlab.decoding.sampling import likeliest, rollout, sampler
from seqlab.decoding.stepper import Hypotheses, model_stepper, normalised, with_min_length


@dataclass(frozen=True)
class Rule:
    """Scores are logits, and a hypothesis is ranked by its log-probability."""

    def search(
        self,
        model: Model,
        weights: PyTree,
        source: Source,
        limits: Int[Array, " B"],
        keys: Key[Array, " B"],
        options: DecodeConfig,
        length: int,
    ) -> Hypotheses:
        """`options.n_best` outputs per example, of at most `limits` ≤ `length` tokens. `weights` are the rule's own."""
        model = model.detached()
        width = {"greedy": 1, "beam": options.beam_size, "sample": options.n_best}[options.method]
        stepper = normalised(model_stepper(model, model.encode(source), width, length))
        stepper = with_min_length(stepper, options.min_length)
        if options.method == "sample":
            choose = sampler(branch(keys, "sample", width), length, options.temperature, options.top_k, options.top_p)
            return rollout(stepper, choose, limits)
        if width == 1:
            return rollout(stepper, likeliest, limits)
        return beam_search(stepper, limits, options.length_penalty, options.n_best)
