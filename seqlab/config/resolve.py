"""Works out a run's settings from defaults, earlier runs and flags.

From weakest to strongest: a field's default, the model, the task, the model's size, the task's preset for that model
and size, the loss, the run named by --init_from, a saved config (--config, or the run being resumed), flags.
"""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqlab import registry
from seqlab.config import published, saved
from seqlab.config.options import Option, Settings, options_of, spell
from seqlab.config.schema import (
    Choices,
    Config,
    DecodeConfig,
    LossConfig,
    ModelConfig,
    ScoreConfig,
    TrainConfig,
    prefix_of,
)
from seqlab.contracts.task import Task
from seqlab.errors import UserError, did_you_mean

_BASES = {"task": Task, "model": ModelConfig, "loss": LossConfig}
_INHERITED = ("task", "model", "size", "metric", "model.", "data.", "decode.", "score.")
_FREE_ON_RESUME = (
    *("train.steps", "train.accumulate", "train.patience"),
    *("train.validate_every", "train.checkpoint_every", "train.log_every"),
    "data.path",  # data may move; its content is checked against the run's fingerprint instead
)
# What may change when a trained run is used. The components are here so that a plug-in can be vouched for.
CLIP_FLAGS = ("data.crop", "data.streams", "data.snr")
RUN_FLAGS = (
    *("task", "model", "loss", "metric", "seed", "decode.", "score."),
    *("data.path", "data.source", "data.target", "data.test_clips", *CLIP_FLAGS),
)


def for_new_run(given: Settings, template: Settings) -> Config:
    """`template` is the content of --config, if any."""
    if str(given.get("loss", template.get("loss"))) != str(template.get("loss")):
        template = _without(template, ("loss.",))
    if any(given.get(name, template.get(name)) != template.get(name) for name in ("model", "size")):
        template = _without(template, ("model.",))
    parent = given.get("init_from", template.get("init_from"))
    before, event = inherited(parent, {**template, **given}), f"the weights of {parent} were trained"
    _require_same(_only(before, ("model",)), {**before, **template, **given}, event, "Leave the flag out.")
    tasks = before.get("task"), {**before, **template, **given}.get("task")
    if set(tasks) <= registry.TASKS.keys() and len({component("task", str(task)).input for task in tasks}) > 1:
        raise UserError(f"--task={tasks[1]} has another kind of input than {tasks[0]}, for which {event}.")
    config = resolve(given, {**before, **template})
    fixed = _without(_only(before, ("model", "size", "model.", *config.data.bound)), config.model.free)
    _require_same(fixed, config.flags(), event, "Leave the flag out.")
    return config


def inherited(parent: str | None, given: Settings) -> dict[str, Any]:
    """What a run takes from the run or the published model named by --init_from."""
    if parent and published.is_published(str(parent)):
        return published.settings(str(parent), given)
    return inheritance(saved.read_run(Path(parent))) if parent else {}


def inheritance(parent: Settings) -> dict[str, Any]:
    return _only(parent, _INHERITED)


def require_run_flags(given: Settings) -> None:
    for name in _without(given, RUN_FLAGS):
        raise UserError(f"--{name} has no effect on a trained run.")


def for_resumed_run(given: Settings, template: Settings, workdir: Path) -> Config:
    before = saved.read_run(workdir)
    remedy = "Choose a new --workdir, or leave the flag out to resume."
    # Compare the components first: under another model or loss, the saved flags do not even exist.
    _require_same(_only(before, tuple(_BASES)), {**before, **template, **given}, f"{workdir} was started", remedy)
    config = resolve(given, {**before, **template})
    fixed = _without({**resolve(_only(given, tuple(registry.BY_FLAG)), before).flags(), **before}, _FREE_ON_RESUME)
    _require_same(fixed, config.flags(), f"{workdir} was started", remedy)
    return config


def for_trained_run(given: Settings, workdir: Path) -> Config:
    """The run's own settings, with other data or another way to decode and score."""
    before = saved.read_run(workdir)
    _require_same(_only(before, tuple(_BASES)), {**before, **given}, f"{workdir} was trained", "Leave the flag out.")
    return resolve(given, _without(before, ("reward",)) if "reward" not in given else before)


def trained_task(given: Settings, workdir: Path) -> str:
    stored = _only(saved.read_run(workdir), ("task",))
    _refuse_stored_code(vouched(given, workdir), stored)
    return str(stored.get("task", Choices.task))


def for_diagnosis(given: Settings, workdir: Path) -> tuple[Config, bool]:
    """The run's own settings, and True; or those that fine-tuning it under other loss flags would have, and False."""
    before = saved.read_run(workdir)
    same_loss = given.get("loss", before["loss"]) == before["loss"]
    if same_loss and not _only(given, ("loss.",)):
        return resolve(given, before), True
    kept = _only(before, ("loss", "loss.", "reward")) if same_loss else {}
    return for_new_run({**given, "init_from": str(workdir)}, kept), False


def vouched(given: Settings, workdir: Path) -> dict[str, Any]:
    """The flags in `given` that name the same components as the run in `workdir` does."""
    before = _only(saved.read_run(workdir), tuple(registry.BY_FLAG))
    return {name: value for name, value in given.items() if name in before and spell(value) == spell(before[name])}


def resolve(given: Settings, stored: Settings) -> Config:
    """`stored` comes from files and `given` from the user, who alone may name code to import."""
    sections, options, values = available(given, stored)
    for name in [*given, *stored]:
        if name not in options:
            raise UserError(unknown_flag(name, options, values, "seqlab"))
    values.update({name: _normalise(name, options[name].parse(value)) for name, value in {**stored, **given}.items()})
    config = Config(
        **{
            section: kind(**{name: values[prefix_of(section) + name] for name in options_of(kind)})
            for section, kind in sections.items()
        }
    )
    task = component("task", values["task"])
    _check_choices(config)
    _check_model_suits(config, task.input)
    for name in given:
        options[name].check_effect(values)
        if name in (*task.unused, *config.model.inputs[task.input]):
            raise UserError(f"--{name} has no effect with --task={values['task']}.")
        for part, section in (("task", config.data), ("model", config.model), ("loss", config.loss)):
            if name in section.unused():
                raise UserError(f"--{name} has no effect with --{part}={values[part]} as it is set.")
    config.loss.check(config)
    return config


def available(given: Settings, stored: Settings) -> tuple[dict[str, type], dict[str, Option], dict[str, Any]]:
    """The config classes, options and default values under the components that are chosen."""
    _refuse_stored_code(given, stored)
    basic = options_of(Choices)
    chosen = {name: basic[name].parse(value) for name, value in {**stored, **given}.items() if name in basic}
    task = component("task", chosen.get("task", Choices.task))
    chosen = {name: option.default for name, option in basic.items()} | _only(task.defaults, tuple(basic)) | chosen
    model = component("model", chosen["model"])
    chosen |= {} if "loss" in {**stored, **given} else _only(model.defaults, ("loss",))
    loss = component("loss", chosen["loss"])
    sections: dict[str, type] = {
        **{"choices": Choices, "data": task.data_config, "model": model, "loss": loss},
        **{"train": TrainConfig, "decode": DecodeConfig, "score": ScoreConfig},
    }
    options = {
        name: o for section, kind in sections.items() for name, o in options_of(kind, prefix_of(section)).items()
    }
    values = {name: option.default for name, option in options.items()}
    values |= {**model.defaults, **task.defaults, **model.presets.get(chosen["size"], {})}
    values |= {**task.presets.get(chosen["model"], {}).get(chosen["size"], {}), **chosen}
    values |= loss.defaults(values, warm=bool(chosen["init_from"]))
    steps = options["train.steps"].parse({**values, **stored, **given}["train.steps"])
    values |= loss.timetable(max(1, steps), warm=bool(chosen["init_from"]))
    return sections, options, values


def component(flag: str, name: str) -> Any:
    found = registry.find(flag, name)
    if inspect.ismodule(found):  # stands for the one such class that it defines
        classes = [kind for _, kind in inspect.getmembers(found, inspect.isclass) if kind.__module__ == found.__name__]
        fitting = [kind for kind in classes if issubclass(kind, _BASES[flag])]
        found = fitting[0] if len(fitting) == 1 else None
    if not (isinstance(found, type) and issubclass(found, _BASES[flag])):
        raise UserError(f"--{flag}={name} must name a subclass of {_BASES[flag].__name__}, or a module with just one.")
    return found


def _refuse_stored_code(given: Settings, stored: Settings) -> None:
    for flag in registry.BY_FLAG:
        name = spell(stored.get(flag, ""))
        if flag not in given and registry.is_import_path(name):
            raise UserError(f"The saved config would import {name}. If you trust that code, pass --{flag}={name}.")


def _check_choices(config: Config) -> None:
    choices, decode = config.choices, config.decode
    if not choices.metric:
        raise UserError("--metric needs at least one name.")
    named = [("reward", choices.reward), ("decode.reward", decode.reward), *(("metric", m) for m in choices.metric)]
    for flag, name in named + [("decode.constraint", decode.constraint)] * bool(decode.constraint):
        registry.locate(flag, name)
    if decode.method != "greedy" and decode.n_best > decode.width:
        flag = "beam_size" if decode.method == "beam" else "candidates"
        raise UserError(f"--decode.n_best cannot exceed --decode.{flag}, which is {decode.width}.")
    if 0 < decode.max_length < decode.min_length:
        raise UserError("--decode.min_length cannot exceed --decode.max_length.")
    if not config.train.steps and not choices.init_from:
        raise UserError("--train.steps=0 only makes sense with --init_from, whose weights it keeps as they are.")


def _check_model_suits(config: Config, kind: str) -> None:
    if kind not in config.model.inputs:
        able = ", ".join(name for name in registry.MODELS if kind in component("model", name).inputs)
        raise UserError(
            f"--task={config.choices.task} gives {kind} to read, which does not suit --model={config.choices.model}. "
            f"Choose from {able}."
        )
    for need in set(config.loss.needs) - set(config.model.offers):
        raise UserError(
            f"--loss={config.choices.loss} needs {need}, which --model={config.choices.model} does not have."
        )


def _normalise(name: str, value: Any) -> Any:
    """Makes paths absolute, so that a run means the same from any working directory."""
    if name not in ("init_from", "data.path", "score.evalb") or not value or value.startswith("tfds:"):
        return value
    if value.startswith(published.HUB):
        return str(published.local_folder(value) or value)
    return str(Path(value).expanduser().resolve())


def unknown_flag(name: str, options: Iterable[str], values: Settings, program: str) -> str:
    section = name.partition(".")[0]
    owner = f"--{section}={values[section]}" if section in ("model", "loss") and section in values else program
    return f"--{name} is not a flag of {owner}.{did_you_mean(name, options, '--')}"


def _require_same(before: Settings, now: Settings, event: str, remedy: str) -> None:
    for name, value in before.items():
        if spell(now.get(name)) != spell(value):
            raise UserError(f"--{name}={spell(now.get(name))}, but {event} with {spell(value)}. {remedy}")


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern is a flag's name, or a section's prefix with its dot."""
    return name in patterns or "".join(name.partition(".")[:2]) in patterns


def _only(settings: Settings, patterns: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if matches(name, patterns)}


def _without(settings: Settings, patterns: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not matches(name, patterns)}
