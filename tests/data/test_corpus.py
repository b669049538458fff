"""A corpus that is streamed into the cache is the same as one that is held in memory."""

import dataclasses
import os
import random
import tracemalloc

import jax
import numpy as np
import pytest

from seqlab import UserError
from seqlab.config.schema import DataConfig
from seqlab.contracts.task import Task
from seqlab.data import corpus
from seqlab.data.batching import Batches
from seqlab.data.codec import Codec
from seqlab.data.corpus import Corpus
from seqlab.data.inputs import TextInput
from seqlab.data.parallel import read_parallel
from seqlab.data.vocabulary import Symbols

WORDS = Symbols("word", [f"w{index}" for index in range(300)])
CODEC = Codec(Task(), TextInput(Task(), WORDS), WORDS)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(corpus, "CHUNK", 20)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def saved(folder, count, words=range(9)):
    generator = random.Random(0)
    folder.mkdir(exist_ok=True)
    for side in "ab":
        lines = (" ".join(generator.choices(WORDS.symbols, k=generator.choice(words))) for _ in range(count))
        (folder / f"train.{side}").write_text("\n".join(lines) + "\n")
    return read_parallel(DataConfig(str(folder), "a", "b"), "train")


def contents(examples, codec=CODEC):
    found = Corpus(examples, codec, 8)
    arrays = jax.tree.leaves(list(Batches(found, 40, 3, 0).unvaried()))
    return found.fingerprint, found.empty.tolist(), found.too_long.tolist(), [(x.dtype, x.tolist()) for x in arrays]


def test_the_text_is_read_once_and_gives_the_same_batches(tmp_path):
    examples, read = saved(tmp_path / "here", 95), []
    assert contents(examples) == contents(list(examples))
    moved = saved(tmp_path / "there", 95)
    counted = dataclasses.replace(moved, rows=lambda: (read.append(row) or row for row in moved.rows()))
    assert contents(counted) == contents(list(examples)) and len(read) == corpus.CHUNK
    assert isinstance(Corpus(moved, CODEC, 8).targets.tokens, np.memmap)


def test_the_cache_misses_when_a_late_line_or_the_vocabulary_changes(tmp_path):
    examples, path = saved(tmp_path, 95), tmp_path / "train.b"
    before, facts = contents(examples), path.stat()
    head, _, tail = path.read_text().rpartition("w")
    path.write_text(f"{head}x{tail}")
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert contents(examples) == contents(list(examples)) != before
    knows_it = dataclasses.replace(CODEC, target=Symbols("word", [*WORDS.symbols, f"x{tail.split()[0]}"]))
    assert contents(examples, knows_it) == contents(list(examples), knows_it) != contents(examples)


def test_a_fault_late_in_a_file_leaves_nothing_in_the_cache(tmp_path):
    examples = saved(tmp_path, 95)
    with (tmp_path / "train.a").open("ab") as file:
        file.write(b"\xff")
    with pytest.raises(UserError, match="line 96"):
        contents(examples)
    assert not [path for path in (tmp_path / "cache").glob("seqlab/tokens/*") if path.is_dir()]


@pytest.mark.parametrize("name", ["source", "target_lengths", "counts"])
def test_a_damaged_cache_is_not_trained_on(tmp_path, name):
    contents(examples := saved(tmp_path, 95))
    (path,) = (tmp_path / "cache").glob(f"seqlab/tokens/*/{name}")
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(UserError, match="Delete that folder"):
        contents(examples)


def test_memory_does_not_grow_with_the_text(tmp_path):
    def peak(words):
        examples = saved(tmp_path, 1000, [words])
        tracemalloc.start()
        Corpus(examples, CODEC, 256)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # imports
    short, long = peak(2), peak(200)
    assert long - short < sum((tmp_path / f"train.{side}").stat().st_size for side in "ab") / 2
