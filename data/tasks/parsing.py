"""Constituency parsing as translation into a flat tree (Vinyals et al. 2015)."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from seqlab.config.options import Settings
from seqlab.config.schema import DataConfig, Presets
from seqlab.contracts.task import Example, Task
from seqlab.data import trees
from seqlab.data.parallel import find_file
from seqlab.data.text import stream_lines
from seqlab.errors import UserError


class Parsing(Task):
    writes = "trees"
    tags: ClassVar[bool] = False
    defaults: ClassVar[Settings] = {
        **{"model": "lstm", "reward": "bracket_f1", "metric": ("bracket_f1",), "data.target": "trees"},
        **{"data.vocab": "word", "data.source_vocab": "word", "data.vocab_size": 6000, "score.tokenize": "none"},
        **{"decode.constraint": "tree", "decode.length_penalty": 0.0, "decode.reward": "bracket_f1"},
        **{"train.batch_tokens": 2400, "train.validate_every": 1000, "train.checkpoint_every": 1000},
    }
    presets: ClassVar[Mapping[str, Presets]] = {
        "lstm": {
            "small": {"model.encoder_layers": 2, "model.embedding": 96, "model.hidden": 192, "train.steps": 7000},
            "paper": {
                **{"model.encoder": "reversed", "model.attention": "vinyals", "model.embedding": 512},
                **{"model.hidden": 256, "model.encoder_layers": 3, "model.decoder_layers": 3, "decode.beam_size": 10},
                **{"data.vocab_size": 90000, "train.steps": 100_000},
            },
        }
    }
    unused = ("data.source", "data.prefix")

    def read(self, config: DataConfig, split: str) -> list[Example]:
        if not config.path or config.path.startswith("tfds:"):
            raise UserError(f"--task=parsing needs --data.path=DIR, a folder with {split}.{config.target} in it.")
        path = find_file(config.path, split, config.target)
        found = (tree for tree in trees.read_trees(stream_lines(path), str(path)) if tree.leaves)
        return [Example(" ".join(leaf.word for leaf in tree.leaves), (trees.write(tree),)) for tree in found]

    def records(self, lines: Iterable[str], name: str) -> Iterable[str]:
        return map(trees.write, trees.read_trees(lines, name))

    def prepare_source(self, text: str) -> str:
        return trees.escape(text)

    def prepare_target(self, text: str) -> str:
        try:
            return trees.flatten(trees.parse(text).rooted(), self.tags)
        except trees.MalformedTree as error:
            raise UserError(f"{text[:60]!r} is not a tree, because {error}.") from None

    def present(self, source: str, written: str) -> str:
        return trees.write(trees.repair(written, self.prepare_source(source).split()))


class TaggedParsing(Parsing):
    """Each leaf names its part of speech, which shows a decoder with no recurrence how far it has read."""

    tags = True
