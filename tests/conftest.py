import json
import os
import random
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile
from hypothesis import settings
from PIL import Image

from seqlab import cli, train
from tests.clips import save_clip

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
# Every program here is tiny and runs once, so compiling is the whole cost.
jax.config.update("jax_disable_most_optimizations", True)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("xla")))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    yield
    jax.clear_caches()


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(scope="session")
def corpora():
    """Finds a real corpus under $SEQLAB_CORPORA, or skips the test."""

    def find(name):
        if "SEQLAB_CORPORA" not in os.environ:
            pytest.skip(f"needs the corpus {name} in the folder that SEQLAB_CORPORA names")
        return Path(os.environ["SEQLAB_CORPORA"]) / name

    return find


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The settings of a tiny run that learns to reverse a few words."""
    folder, generator = tmp_path_factory.mktemp("toy"), random.Random(0)
    words = ["red", "green", "blue", "grün", "cat", "dog"]
    for split, count in (("train", 300), ("valid", 16), ("test", 12)):
        lines = [generator.choices(words, k=generator.randint(1, 4)) for _ in range(count)]
        (folder / f"{split}.a").write_text("".join(" ".join(line) + "\n" for line in lines), encoding="utf-8")
        (folder / f"{split}.b").write_text("".join(" ".join(line[::-1]) + "\n" for line in lines), encoding="utf-8")
    data = {"data.path": str(folder), "data.source": "a", "data.target": "b", "data.vocab": "word"}
    return {
        "task": "translation",
        "size": "tiny",
        "metric": "wer,bleu",
        "train.batch_tokens": 160,
        "devices": 1,
        **data,
    }


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    """The settings of a tiny run that learns to name a few tones, each of which follows a short silence."""
    folder, generator = tmp_path_factory.mktemp("spoken"), np.random.default_rng(0)
    pitches, time, rows = {"do": 300, "re": 900, "mi": 2400}, np.arange(1600) / 8000, ["path\ttext\tsplit"]
    for index in range(160):
        words = generator.choice(list(pitches), generator.integers(1, 4)).tolist()
        sound = np.concatenate([0.5 * np.sin(2 * np.pi * pitches[word] * time) * (time > 0.08) for word in words])
        soundfile.write(folder / f"{index}.wav", sound + generator.normal(0, 0.005, len(sound)), 8000)
        rows.append(f"{index}.wav\t{' '.join(words)}\t{'train' if index >= 10 else 'test'}")
    (folder / "manifest.tsv").write_text("\n".join(rows))
    return {"task": "speech", "size": "tiny", "data.path": str(folder), "train.batch_tokens": 160, "devices": 1}


@pytest.fixture(scope="session")
def pictured(tmp_path_factory):
    """The settings of a tiny run that learns to name the colours at the top and the bottom of a picture."""
    folder, generator = tmp_path_factory.mktemp("pictured"), np.random.default_rng(0)
    colours, rows = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}, ["path,text,split"]
    for index in range(130):
        top, bottom = generator.choice(list(colours), 2)
        pixels = np.concatenate([np.full((16, 24, 3), colours[top]), np.full((8, 24, 3), colours[bottom]) // 2])
        Image.fromarray((pixels + generator.integers(20, size=pixels.shape)).astype(np.uint8)).save(
            folder / f"{index}.png"
        )
        rows.append(f"{index}.png,{top.title()} is above {bottom}.,{'train' if index >= 10 else 'test'}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return {"task": "captioning", "size": "tiny", "data.path": str(folder), "train.batch_tokens": 160, "devices": 1}


@pytest.fixture(scope="session")
def mouthed(tmp_path_factory):
    """The settings of a tiny run on a folder like GRID's. Each word is a tone, and a bright patch on one side."""
    folder, generator = tmp_path_factory.mktemp("mouthed"), np.random.default_rng(0)
    (folder / "s1").mkdir()
    (folder / "align" / "s1").mkdir(parents=True)
    time = np.arange(6 * 640) / 16000
    for index in range(80):
        sides, pictures = generator.integers(2, size=3), np.full((18, 16, 32), 60)
        for at, side in enumerate(sides):
            pictures[6 * at + 2 : 6 * at + 5, 4:12, 16 * side : 16 * side + 16] = 200
        sound = np.concatenate([0.3 * np.sin(2 * np.pi * (400, 1500)[side] * time) * (time > 0.1) for side in sides])
        save_clip(folder / "s1" / f"{index}.mp4", pictures, sound + generator.normal(0, 0.003, len(sound)))
        timed = (f"{6000 * at} {6000 * at + 6000} {('l', 'r')[side]}\n" for at, side in enumerate(sides))
        (folder / "align" / "s1" / f"{index}.align").write_text("0 0 sil\n" + "".join(timed))
    return {"task": "lipreading", "size": "tiny", "data.path": str(folder), "train.batch_tokens": 100, "devices": 1}


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    """The folder of a run that has learned the toy task. Tests must not train in it."""
    workdir = tmp_path_factory.mktemp("trained")
    train({**toy, "model": "lstm", "model.hidden": 32, "model.dropout": 0.02, "train.steps": 500, "workdir": workdir})
    return workdir


@pytest.fixture
def command(capsys):
    """Runs the command line, and returns its JSON result and the lines of stdout before it."""

    def run(*words, **flags):
        capsys.readouterr()
        cli.main([*map(str, words), *(f"--{name}={value}" for name, value in flags.items()), "--json"])
        *lines, last = capsys.readouterr().out.splitlines()
        return json.loads(last), lines

    return run
