"""Builds everything that a run needs from its config. Reads and checks all input, and writes nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from seqlab import registry
from seqlab.config import saved
from seqlab.config.schema import Config
from seqlab.contracts.model import Model, wide
from seqlab.contracts.reward import Reward, RewardContext
from seqlab.contracts.task import Example, Task
from seqlab.data.batching import Batches, Corpus
from seqlab.data.codec import Codec
from seqlab.decoding.decoder import encode_within_limit
from seqlab.errors import UserError
from seqlab.metrics.scoring import create_metric
from seqlab.report.console import say
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.devices import compute_dtype
from seqlab.training.step import Learner

VOCABULARY_FOLDER = "vocabulary"


class Setup(NamedTuple):
    config: Config
    codec: Codec
    batches: Batches
    fingerprint: str
    validation: list[Example]
    learner: Learner


def prepare(config: Config, workdir: Path, devices: Sequence[Any]) -> Setup:
    task: Task = registry.find("task", config.choices.task)()
    for name in config.choices.metric:
        create_metric(name, config.score)
    examples, validation = (read_split(task, config, split) for split in ("train", "valid"))
    codec, corpus = _tokenise(task, config, examples, workdir)
    try:
        encode_within_limit(codec, [example.source for example in validation])
    except UserError as error:
        raise UserError(f"In the validation data: {error}") from None
    train, seed = config.train, config.choices.seed
    batches = Batches(corpus, train.batch_tokens, train.buckets, seed, len(devices) * train.accumulate)
    model = _initial_model(
        config, codec, batches, resuming=saved.is_run(workdir) and bool(Checkpoints(workdir).steps())
    )
    if model.module.kind not in config.loss.accepts:
        raise UserError(f"--loss={config.choices.loss} needs a {' or '.join(config.loss.accepts)} model.")
    loss = config.loss.build(create_reward(config, codec, examples))
    say(
        f"{len(corpus.kept):,} pairs in {batches.per_epoch:,} batches an epoch, {batches.padding:.0%} padding; "
        f"{sum(x.size for x in jax.tree.leaves(model.params)):,} parameters in {model.dtype} "
        f"on {len(devices)} × {devices[0].device_kind}"
    )
    return Setup(config, codec, batches, corpus.fingerprint(), validation, Learner(model, loss, train, seed, devices))


def read_split(task: Task, config: Config, split: str) -> list[Example]:
    examples = task.read(config.data, split)
    if not any(example.source and any(example.references) for example in examples):
        raise UserError(f"The {split} split of {config.data.path or config.choices.task} has no examples.")
    return examples


def create_reward(config: Config, codec: Codec, examples: Sequence[Example]) -> Reward:
    references = [example.references for example in examples]
    context = RewardContext(codec.target.spellings, config.score.tokenize, config.score.lowercase, references)
    return registry.find("reward", config.choices.reward)(context)


def _tokenise(task: Task, config: Config, examples: Sequence[Example], workdir: Path) -> tuple[Codec, Corpus]:
    if saved.is_run(workdir) or config.choices.init_from:
        owner = workdir if saved.is_run(workdir) else Path(config.choices.init_from)
        codec = Codec.load(task, owner / VOCABULARY_FOLDER)
    else:
        codec = Codec.learn(task, config.data, examples)
    corpus = Corpus(examples, codec, config.data.max_length)
    too_long = f"more than --data.max_length={config.data.max_length} tokens"
    if not len(corpus.kept):
        raise UserError(f"Every training pair has {too_long}.")
    for dropped, reason in ((corpus.empty, "a blank side"), (corpus.too_long, too_long)):
        if dropped.any():
            say(f"Dropped {dropped.sum():,} of {len(dropped):,} training pairs with {reason}.")
    return codec.fitted_to(*corpus.lengths[corpus.kept].T), corpus


def _initial_model(config: Config, codec: Codec, batches: Batches, resuming: bool) -> Model:
    dtype = compute_dtype(config.train.precision)
    module = config.model.build(codec.sizes, dtype)
    if resuming or not config.choices.init_from:
        return Model.create(module, dtype, jax.random.key(config.choices.seed), batches[0].source)
    parent = Checkpoints(Path(config.choices.init_from))
    params = parent.restore_weights(parent.find("best"))["params"]
    return Model(jax.tree.map(lambda x: x.astype(wide(dtype)), params), module, dtype)
