"""Builds everything that a run needs from its config. Reads and checks all input, and writes nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from seqlab.config import published, saved
from seqlab.config.resolve import component
from seqlab.config.schema import Config
from seqlab.contracts.loss import LossContext
from seqlab.contracts.model import Model, wide
from seqlab.contracts.reward import RewardContext
from seqlab.contracts.task import Example, Task
from seqlab.data.batching import Batches, Corpus
from seqlab.data.codec import Codec
from seqlab.decoding.decoder import create_constraint
from seqlab.decoding.rules import Rule
from seqlab.errors import UserError
from seqlab.metrics.rewards.create import create_reward
from seqlab.metrics.scoring import needs
from seqlab.report.console import say
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.devices import compute_dtype
from seqlab.training.step import Learner


class Setup(NamedTuple):
    config: Config
    codec: Codec
    batches: Batches
    fingerprint: str
    validation: list[Example]
    learner: Learner


def prepare(config: Config, workdir: Path, devices: Sequence[Any]) -> Setup:
    task: Task = component("task", config.choices.task)()
    check_metrics(config, task)
    examples, validation = (read_split(task, config, split) for split in ("train", "valid"))
    codec, corpus = _tokenise(task, config, examples, workdir)
    try:
        codec.encode_inputs([example.source for example in validation], keep=True)
        if "log_probs" in needs(config.choices.metric, config.score):
            codec.encode_outputs([example.references[0] for example in validation])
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
        f"{len(validation):,} to validate on; "
        f"{sum(x.size for x in jax.tree.leaves(model.params)):,} parameters in {model.dtype} "
        f"on {len(devices)} × {devices[0].device_kind}"
    )
    return Setup(config, codec, batches, corpus.fingerprint(), validation, Learner(model, loss, train, seed, devices))


def check_metrics(config: Config, task: Task) -> None:
    needed, listed = needs(config.choices.metric, config.score), ",".join(config.choices.metric)
    if "texts" in needed and not task.conditional:
        raise UserError(f"--metric={listed} scores outputs, and --task={config.choices.task} has no input for them.")
    if "log_probs" in needed and not config.loss.decoding_rule().probabilistic:
        raise UserError(f"--metric={listed} needs probabilities, and --loss={config.choices.loss} trains raw scores.")


def read_split(task: Task, config: Config, split: str) -> list[Example]:
    examples = task.read(config.data, split)
    if not any((source or not task.conditional) and any(references) for source, references in examples):
        raise UserError(f"The {split} split of {config.data.path or config.choices.task} has no examples.")
    return examples


def reward_context(config: Config, codec: Codec) -> RewardContext:
    def training_references() -> list[tuple[str, ...]]:
        examples = read_split(codec.task, config, "train")
        return [tuple(map(codec.task.prepare_target, example.references)) for example in examples]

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
    parent = config.choices.init_from
    if saved.is_run(workdir) or (parent and not published.is_published(parent)):
        codec = Codec.load(task, config.data, workdir if saved.is_run(workdir) else Path(parent))
    else:
        codec = Codec.learn(task, config.data, examples)
    if config.data.prefix:
        say(f"Every source starts with {config.data.prefix!r} (--data.prefix).")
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
    parent, key, source = config.choices.init_from, jax.random.key(config.choices.seed), batches[0].source
    if resuming or not parent:
        return Model.create(module, dtype, key, source)
    if published.is_published(parent):
        params = _published_params(config, codec, jax.eval_shape(lambda: Model.create(module, dtype, key, source)))
    else:
        checkpoints = Checkpoints(Path(parent))
        params = checkpoints.restore_weights(checkpoints.find("best"))["params"]
    return Model(jax.tree.map(lambda x: jnp.asarray(x, wide(dtype)), params), module, dtype)


def _published_params(config: Config, codec: Codec, like: Model) -> PyTree:
    name = config.choices.init_from
    try:
        params = config.model.convert_published(published.tensors(name), codec.sizes)
    except KeyError as error:
        raise UserError(f"The weights of {name} lack {error}.") from None
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, like.params):
        raise UserError(f"The weights of {name} do not have the sizes that its config.json and tokenizer give.")
    return params
