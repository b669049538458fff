"""The task contract: where the examples come from, and the defaults that suit them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    from seqlab.config.schema import DataConfig

SPLITS = ("train", "valid", "test")


class Example(NamedTuple):
    source: str
    references: tuple[str, ...]  # in training, each is a target


class Task:
    """Imports no JAX, so that its defaults can be shown at once."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # by flag name
    unused: ClassVar[tuple[str, ...]] = ()  # flags that mean nothing to this task, and are refused

    def read(self, config: DataConfig, split: str) -> list[Example]:
        raise NotImplementedError

    def prepare_source(self, text: str) -> str:
        """Applied to every source, from a corpus or from the user, before it is split into tokens."""
        return text
