"""The task contract: where the examples come from, how the model sees them, and the defaults that suit them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from seqlab.config.options import Settings
    from seqlab.config.schema import DataConfig, Presets

SPLITS = ("train", "valid", "test")


class Example(NamedTuple):
    source: str
    references: tuple[str, ...]  # in training, each is a target


class Task:
    """Imports no JAX, so that its defaults can be shown at once."""

    defaults: ClassVar[Settings] = {}
    presets: ClassVar[Mapping[str, Presets]] = {}  # by model, where this task needs other settings than its own
    unused: ClassVar[tuple[str, ...]] = ()  # flags that mean nothing to this task, and are refused
    conditional: ClassVar[bool] = True  # false if examples have no source, and the model no encoder

    def read(self, config: DataConfig, split: str) -> list[Example]:
        raise NotImplementedError

    def records(self, lines: Iterable[str], name: str) -> Iterable[str]:
        """The outputs in the lines of the file `name`, for a format in which one may take several lines."""
        return lines

    def prepare_source(self, text: str) -> str:
        """Applied to every source, from a corpus or from the user, before it is split into tokens."""
        return text

    def prepare_target(self, text: str) -> str:
        """An output as the model is to write it."""
        return text

    def present(self, source: str, written: str) -> str:
        """What the model wrote, as the output that people and metrics see."""
        return written
