"""config.json: a format version and every flag's value."""

import json
from pathlib import Path
from typing import Any

from seqlab.config.schema import Config
from seqlab.errors import UserError
from seqlab.files import read_json, write_text

FORMAT = 1  # of the whole run folder
FILE_NAME = "config.json"


def is_run(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def read(path: Path) -> dict[str, Any]:
    settings = read_json(path)
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold one JSON object, of values by flag name.")
    version = settings.pop("format", FORMAT)
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this seqlab reads {FORMAT}. Upgrade seqlab.")
    return settings


def read_run(folder: Path) -> dict[str, Any]:
    if not is_run(folder.expanduser()):
        raise UserError(f"{folder} is not a run: it has no {FILE_NAME}.")
    return read(folder.expanduser() / FILE_NAME)


def write(folder: Path, config: Config) -> None:
    write_text(folder / FILE_NAME, json.dumps({"format": FORMAT, **config.flags()}, indent=2) + "\n")
