"""Times seqlab's own training step and search. Prints one JSON object."""

import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import samplers
from benchmarks.workloads import BEAM_SIZE, CLIPS, SAMPLES, SHAPES, WAVENET, Shape, measure
from seqlab.config.resolve import resolve
from seqlab.config.schema import Config, Vocabularies
from seqlab.contracts.batch import Batch, Stream
from seqlab.contracts.loss import LossContext
from seqlab.contracts.model import Model
from seqlab.contracts.reward import RewardContext
from seqlab.contracts.signal import Signal
from seqlab.decoding import density
from seqlab.decoding.search import Member, Plan, search
from seqlab.metrics.rewards.create import create_reward
from seqlab.training import devices
from seqlab.training.step import Learner

_ONE_SAMPLE = {"loss.samples": 1, "loss.baseline": "learned", "loss.temperature": 1, "loss.length_ratio": 1}


def _setup(shape: Shape, flags: dict[str, Any]) -> tuple[Config, Model, Batch]:
    sizes = {"width": shape.width, "hidden": shape.hidden, "heads": shape.heads, "norm": "post"}
    sizes |= {"encoder_layers": shape.layers, "decoder_layers": shape.layers}
    config = resolve({"task": "translation", **{f"model.{name}": value for name, value in sizes.items()}, **flags}, {})
    arrays: Any = shape.tokens(0), np.full(shape.pairs, shape.length, np.int32), shape.tokens(1), np.arange(shape.pairs)
    sources, lengths, target, ids = arrays
    batch = Batch({"text": Stream(sources, lengths)}, target, target[:, None], ids)
    dtype = devices.compute_dtype(config.train.precision)
    module = config.model.build(Vocabularies(shape.vocabulary, shape.vocabulary, True), dtype)
    return config, Model.create(module, dtype, jax.random.key(0), batch.source), batch


def update(shape: Shape, flags: dict[str, Any]) -> Callable[[], Any]:
    config, model, batch = _setup(shape, flags)
    spellings = ["", "", *(f" {token}" for token in range(2, shape.vocabulary))]
    reward = create_reward("bleu", RewardContext(spellings, config.score.tokenize, False, lambda: ()))
    loss = config.loss.build(LossContext(reward, shape.vocabulary, shape.length))
    learner = Learner(model, loss, config.train, 0, devices.start(1))
    state = learner.initial_state(batch)

    def call() -> Any:
        nonlocal state
        state, statistics = jax.block_until_ready(learner.update(state, batch))
        return statistics

    return call


def beam(shape: Shape) -> Callable[[], Any]:
    lengths = {"decode.min_length": shape.length, "decode.max_length": shape.length}
    config, model, batch = _setup(shape, {"decode.beam_size": BEAM_SIZE, **lengths})
    plan, limits = Plan(config.decode, shape.length), batch.source["text"].lengths
    return lambda: jax.device_get(search([Member(model)], batch.source, limits, batch.ids, 0, plan))


def wavenet() -> Callable[[], Any]:
    flags = {"task": "audio", **{f"model.{name}": value for name, value in WAVENET.items()}}
    given = samplers.arguments(flags, Signal(()), SAMPLES, CLIPS)
    return lambda: density.sample(*given)


def workloads(shape: Shape) -> dict[str, Callable[[], Callable[[], Any]]]:
    return {
        "xent": lambda: update(shape, {}),
        "reinforce": lambda: update(shape, {"loss": "reinforce", **_ONE_SAMPLE}),
        "beam": lambda: beam(shape),
        "beam_one": lambda: beam(shape._replace(pairs=1)),
        "wavenet": wavenet,
    }


def main(scale: str, repeats: str, *names: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first call shows a real compilation
    kind, builders = devices.start(1)[0].device_kind, workloads(SHAPES[scale])
    print(json.dumps({name: {f"seqlab ({kind})": measure(builders[name](), int(repeats))} for name in names}))


if __name__ == "__main__":
    main(*sys.argv[1:])
