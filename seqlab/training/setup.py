"""Builds everything that a run needs from its config. Reads and checks all input, and writes nothing."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from seqlab import registry
from seqlab.config import published, saved
from seqlab.config.resolve import component
from seqlab.config.schema import Config
from seqlab.contracts.batch import Source
from seqlab.contracts.model import Architecture, Model, wide
from seqlab.contracts.task import Task
from seqlab.data.batching import Batches
from seqlab.errors import UserError
from seqlab.report.console import say
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.devices import compute_dtype
from seqlab.training.problem import Problem, check_metrics, origin
from seqlab.training.step import Learner


class Setup(NamedTuple):
    config: Config
    problem: Problem
    batches: Batches
    fingerprint: str
    learner: Learner


def prepare(config: Config, workdir: Path, devices: Sequence[Any]) -> Setup:
    task: Task = component("task", config.choices.task)()
    check_metrics(config, task)
    problem: Problem = pkgutil.resolve_name(registry.PROBLEMS[task.output])(task, config, origin(config, workdir))
    train, seed = config.train, config.choices.seed
    module = config.model.build(problem.interface, compute_dtype(train.precision))
    if module.kind not in config.loss.accepts:
        raise UserError(f"--loss={config.choices.loss} needs a {' or '.join(config.loss.accepts)} model.")
    items = problem.items(module)
    batches = Batches(items, train.batch_tokens, train.buckets, seed, len(devices) * train.accumulate)
    resuming = saved.is_run(workdir) and bool(Checkpoints(workdir).steps())
    model = _initial_model(config, problem, module, batches[0].source, resuming)
    loss = config.loss.build(problem.loss_context())
    say(
        f"{len(items.kept):,} {problem.unit} in {batches.per_epoch:,} batches an epoch, {batches.padding:.0%} padding; "
        f"{len(problem.validation):,} to validate on; "
        f"{sum(x.size for x in jax.tree.leaves(model.params)):,} parameters in {model.dtype} "
        f"on {len(devices)} × {devices[0].device_kind}"
    )
    return Setup(config, problem, batches, problem.fingerprint(), Learner(model, loss, train, seed, devices))


def _initial_model(config: Config, problem: Problem, module: Architecture, source: Source, resuming: bool) -> Model:
    dtype = compute_dtype(config.train.precision)
    parent, key = config.choices.init_from, jax.random.key(config.choices.seed)
    if resuming or not parent:
        return Model.create(module, dtype, key, source)
    if published.is_published(parent):
        params = _published_params(config, problem, jax.eval_shape(lambda: Model.create(module, dtype, key, source)))
    else:
        checkpoints = Checkpoints(Path(parent))
        params = checkpoints.restore_weights(checkpoints.find("best"))["params"]
    return Model(jax.tree.map(lambda x: jnp.asarray(x, wide(dtype)), params), module, dtype)


def _published_params(config: Config, problem: Problem, like: Model) -> PyTree:
    name = config.choices.init_from
    try:
        params = config.model.convert_published(published.tensors(name), problem.interface)
    except KeyError as error:
        raise UserError(f"The weights of {name} lack {error}.") from None
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, like.params):
        raise UserError(f"The weights of {name} do not have the sizes that its config.json and tokenizer give.")
    return params
