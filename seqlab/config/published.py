"""Published models: hf:NAME on the Hugging Face hub, or a folder in the same layout. Only data is read, never code."""

import functools
from pathlib import Path
from typing import Any

from seqlab import registry
from seqlab.config.options import Settings
from seqlab.errors import UserError
from seqlab.files import read_json

HUB = "hf:"
_FACTS, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"


def is_published(name: str) -> bool:
    """A run has a config.json too, but with no model_type."""
    path = Path(name).expanduser() / _FACTS
    return name.startswith(HUB) or (bool(name) and path.is_file() and "model_type" in _read_object(path))


def local_folder(name: str) -> Path | None:
    path = Path(name.removeprefix(HUB)).expanduser()
    return path.resolve() if path.is_dir() else None


def fetch(name: str, *patterns: str) -> Path:
    """A folder that has those of the model's files that match."""
    return local_folder(name) or _download(name, patterns)


def facts(name: str) -> dict[str, Any]:
    return _read_object(fetch(name, _FACTS) / _FACTS)


def settings(name: str, given: Settings) -> dict[str, Any]:
    """What a run takes from the model. `given` are its other flags, which choose among the model's prefixes."""
    stated = facts(name)
    if (model := registry.PUBLISHED.get(str(stated.get("model_type")))) is None:
        known = ", ".join(registry.PUBLISHED)
        raise UserError(f"--init_from={name} is of type {stated.get('model_type')}. seqlab can start from: {known}.")
    try:
        sizes = registry.find("model", model).describe_published(stated)
    except KeyError as error:
        raise UserError(f"The {_FACTS} of {name} does not give {error}.") from None
    task, uses = given.get("task", "translation"), stated.get("task_specific_params") or {}
    use = uses.get(task) or uses.get(f"{task}_{given.get('data.source')}_to_{given.get('data.target')}") or {}
    vocabulary = {"data.vocab": str(local_folder(name) or name), "data.source_vocab": "shared"}
    return {"task": task, "model": model, **sizes, **vocabulary, "data.prefix": use.get("prefix", "").strip()}


def tensors(name: str) -> dict[str, Any]:
    """The weights by name, as float32 arrays."""
    folder = fetch(name, "model*.safetensors", _INDEX)
    if (folder / _WEIGHTS).exists():
        files = {_WEIGHTS}
    elif (folder / _INDEX).exists():
        files = {Path(file).name for file in _read_object(folder / _INDEX).get("weight_map", {}).values()}
    else:
        raise UserError(f"{name} has no {_WEIGHTS}. Pickled weights are not read, because they can run code.")
    return {key: x for file in files for key, x in read_tensors(folder / file).items()}


def read_tensors(path: Path) -> dict[str, Any]:
    import ml_dtypes  # noqa: F401  # teaches NumPy bfloat16
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return {key: x.astype("float32") for key, x in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise UserError(f"The weights in {path} cannot be read: {error}.") from None


@functools.cache
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name.removeprefix(HUB), allow_patterns=list(patterns)))
    except Exception as error:  # of the hub, of HTTP or of the name: they have no common base class
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} is not a folder, and the hub does not give it: {cause}") from error


def _read_object(path: Path) -> dict[str, Any]:
    found = read_json(path)
    if not isinstance(found, dict):
        raise UserError(f"{path} must hold one JSON object.")
    return found
