"""Builds everything that a run needs from its config. Reads and checks all input, and writes nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from seqlab.config import saved
from seqlab.config.resolve import component
from seqlab.config.schema import Config
from seqlab.contracts.loss import LossContext
from seqlab.contracts.model import Model, wide
from seqlab.contracts.reward import RewardContext
from seqlab.contracts.task import Example, Task
from seqlab.data.batching import Batches, Corpus
from seqlab.data.codec import Codec
from seqlab.decoding.decoder import create_constraint, within_limit
from seqlab.decoding.rules import Rule
from seqlab.errors import UserError
from seqlab.metrics.rewards.create import create_reward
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
    task: Task = component("task", config.choices.task)()
    for name in config.choices.metric:
        create_metric(name, config.score)
    examples, validation = (read_split(task, config, split) for split in ("train", "valid"))
    codec, corpus = _tokenise(task, config, examples, workdir)
    try:
        within_limit(codec.encode_sources([example.source for example in validation]))
    except UserError as error:
        raise UserError(f"In the validation data: {error}") from None
    train, seed = config.train, config.choices.seed
    batches = Batches(corpus, train.batch_tokens, train.buckets, seed, len(devices) * train.accumulate)
    model = _initial_model(
        config, codec, batches, resuming=saved.is_run(workdir) and bool(Checkpoints(workdir).steps())
    )
    if model.module.kind not in config.loss.accepts:
        raise UserError(f"--loss={config.choices.loss} needs a {' or '.join(config.loss.accepts)} model.")
    loss = config.loss.build(_loss_context(config, codec, corpus))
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


def reward_context(config: Config, codec: Codec) -> RewardContext:
    def training_references() -> list[tuple[str, ...]]:
        return [example.references for example in read_split(codec.task, config, "train")]

    return RewardContext(codec.target.spellings, config.score.tokenize, config.score.lowercase, training_references)


def rule_at(config: Config, step: int) -> Rule:
    """Until the loss has made an update, the weights are the parent's, and its rule would not suit them."""
    return config.loss.decoding_rule() if step else Rule()


def _loss_context(config: Config, codec: Codec, corpus: Corpus) -> LossContext:
    return LossContext(
        reward=create_reward(config.choices.reward, reward_context(config, codec)),
        vocabulary_size=codec.sizes.target_size,
        long_target=int(np.quantile(corpus.lengths[corpus.kept, 1], 0.95, method="higher")),
        constraint=create_constraint(config.decode.constraint, codec.sizes),
    )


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
