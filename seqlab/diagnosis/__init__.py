"""Whether an estimator can be trusted: its bias, its variance, and the exposure bias of the model that it trains."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from seqlab.config.commands import DiagnoseArguments
from seqlab.config.resolve import component
from seqlab.config.schema import Config
from seqlab.decoding.search import Member
from seqlab.diagnosis.bias import measure_bias
from seqlab.diagnosis.exposure import errors_by_position
from seqlab.diagnosis.variance import measure_variance
from seqlab.errors import UserError
from seqlab.files import write_text
from seqlab.report.diagnosis import plot_exposure_bias
from seqlab.training import devices
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.problem import rule_at
from seqlab.training.setup import prepare
from seqlab.training.text import TextProblem


def diagnose(config: Config, workdir: Path, arguments: DiagnoseArguments, own_loss: bool) -> dict[str, Any]:
    """A loss that is not the run's own starts with a fresh state, at the end of its schedule."""
    checkpoints = Checkpoints(workdir)
    if component("task", config.choices.task).output != "text":
        raise UserError(f"diagnose is for models of text with one task, not for --task={config.choices.task}.")
    problem, batches, learner = strand = prepare(config, workdir, devices.start(1)).first
    assert isinstance(problem, TextProblem)
    found, weights = checkpoints.weights(arguments.checkpoint)
    model = learner.model.with_params(weights["params"])
    if own_loss:
        state, step = checkpoints.restore(found, like=learner.initial_state(batches[0])).loss, found
    else:
        state, step = learner.loss.init(model, batches[0], jax.random.key(0)), config.train.steps
    member = Member(model, state.get("decoding"), rule_at(config, found if own_loss else 0))
    folder = Path(arguments.output).expanduser() if arguments.output else workdir / "diagnosis"
    stem = f"{config.choices.loss.replace(':', '.')}-step{found}"
    result = {
        **{"loss": config.choices.loss, "step": found, "plot": str(folder / f"{stem}.png")},
        "bias": measure_bias(config.loss, step, config.choices.seed),
        "variance": measure_variance(strand, model, state, jnp.int32(step), arguments.draws),
        "exposure": errors_by_position(member, problem.codec, problem.validation, config.decode.batch_size),
    }
    write_text(folder / f"{stem}.json", json.dumps(result, indent=2) + "\n")
    plot_exposure_bias(result, folder / f"{stem}.png")
    return result
