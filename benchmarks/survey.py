"""`python -m benchmarks.survey`: seqlab against itself, to find the model, loss or size that is out of line."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

import seqlab
from benchmarks.product import ONE_SAMPLE, Bench, Call, transformer
from benchmarks.workloads import BEAM_SIZE, SHAPES, Shape, measure
from seqlab import registry
from seqlab.config.resolve import component, resolve
from seqlab.report.console import print_table
from seqlab.training import devices
from seqlab.training.setup import prepare

Rows = Iterator[list[Any]]  # the header first
_STRETCH = 200  # updates; every shape is compiled in the first
_TEXT_MODELS = [name for name in registry.MODELS if "text" in component("model", name).inputs]
# The rollouts or search, and the sequences with a gradient, that each loss needs for one source by default.
_NEEDS = {
    **{"scheduled_sampling": ("sample", 1, 1), "dad": ("greedy", 1, 1), "e2e": ("", 0, 1), "raml": ("", 0, 1)},
    **dict.fromkeys(("reinforce", "mixer", "risk"), ("sample", 8, 8)),
    **{"bso": ("beam", 6, 2), "trainable_greedy": ("sample", 6, 1)},
}


def _ms(call: Call) -> float:
    return measure(call, _REPEATS.value)["median_ms"]


def models(shape: Shape) -> Rows:
    yield ["model", "update (ms)", "greedy (ms)", "beam 5 (ms)", "beam 5, one line (ms)"]
    for name in _TEXT_MODELS:
        bench = Bench.create(shape, {"model": name})
        calls = bench.update(), bench.decode(1), bench.decode(BEAM_SIZE)
        yield [name, *map(_ms, calls), _ms(bench._replace(shape=shape._replace(pairs=1)).decode(BEAM_SIZE))]


def lengths(shape: Shape) -> Rows:
    yield ["model", "greedy, 32 tokens (ms a step)", "512 tokens", "beam 5, 32 tokens", "512 tokens"]
    for name in _TEXT_MODELS:
        bench = Bench.create(shape._replace(pairs=8), {"model": name})
        yield [name, *(_ms(bench.decode(width, n)) / n for width in (1, BEAM_SIZE) for n in (32, 512))]


def losses(shape: Shape) -> Rows:
    """As by default, a loss that draws several outputs of a source has a quarter of the sources."""
    yield ["model", "loss", "update (ms)", "× its search and gradient", "× cross-entropy of as many"]
    for model in ("lstm", "transformer"):
        known: dict[int, float] = {}
        for loss, (method, width, scored) in _NEEDS.items():
            own = shape._replace(pairs=-(-shape.pairs // 4) if width > 1 and loss != "bso" else shape.pairs)
            fixed = {"loss.length_ratio": 1} if method == "sample" and width > 1 else {}
            bench = Bench.create(own, {"model": model, "loss": loss, "init_from": ".", **fixed})
            for count in {own.pairs * scored, own.pairs * max(width, 1)} - known.keys():
                known[count] = _ms(Bench.create(own._replace(pairs=count), {"model": model}).update())
            update, search = _ms(bench.update()), _ms(bench.decode(width, method=method)) if method else 0
            needed = search + known[own.pairs * scored]
            yield [model, loss, update, update / needed, update / known[own.pairs * max(width, 1)]]


def loop(shape: Shape) -> Rows:
    """A real run on `g2p`, between two validations, against the same updates on batches already on the device."""
    yield ["model", "train (tokens a second)", "bare updates", "ratio", "padding"]
    for model in ("lstm", "transformer"):
        settings = {"task": "g2p", "model": model, "train.steps": 2 * _STRETCH, "train.log_every": _STRETCH}
        with tempfile.TemporaryDirectory() as folder:
            seqlab.train({**settings, "devices": 1, "workdir": folder})
            rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
            real = [row["tokens_per_second"] for row in rows if "tokens_per_second" in row][-1]
            _, batches, learner = prepare(resolve(settings, {}), Path(folder), devices.start(1)).first
        ready = [batches[step] for step in range(_STRETCH, 2 * _STRETCH)]
        tokens, state = sum(batch.size for batch in ready), learner.initial_state(ready[0])
        ready = jax.device_put(ready)
        for _ in ("to compile", "to time"):
            started = time.perf_counter()
            for batch in ready:
                state, _ = learner.update(state, batch)
            jax.block_until_ready(state)
        bare = round(tokens / (time.perf_counter() - started))
        yield [model, real, bare, real / bare, batches.padding]


def seeds(shape: Shape) -> Rows:
    yield ["seeds of the small LSTM", "update (ms)"]
    bench = Bench.create(shape, {"model": "lstm"})
    yield from ([count, _ms(bench.update(seeds=count))] for count in (1, 5))


def scaling(shape: Shape) -> Rows:
    """Each device has the same share of the batch, however many there are."""
    yield ["devices", "update (ms)", "× the tokens a second of one"]
    counts = [2**power for power in range(jax.local_device_count().bit_length())]
    times = [_ms(transformer(shape._replace(pairs=shape.pairs * count), {}).update(count)) for count in counts]
    yield from ([count, own, count * times[0] / own] for count, own in zip(counts, times, strict=True))


def memory(shape: Shape) -> Rows:
    """What the compiler plans for this backend. Nothing is run, so it is always at the `gpu` scale."""
    yield ["REINFORCE update", "memory (GB)"]
    for title, own in (("one sample", ONE_SAMPLE), ("eight samples", {})):
        bench = transformer(SHAPES["gpu"], {"loss": "reinforce", **own})
        learner: Any = bench.learner()
        state = jax.eval_shape(learner.initial_state, bench.batch)
        plan = learner.update.lower(state, bench.batch).compile().memory_analysis()
        total = plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes
        yield [f"{title} of each of {SHAPES['gpu'].pairs} sources", (total - plan.alias_size_in_bytes) / 1e9]


PARTS = {part.__name__: part for part in (models, lengths, losses, loop, seeds, scaling, memory)}
_SCALE = flags.DEFINE_enum("scale", "cpu", list(SHAPES), "The batch and the vocabulary.")
_PARTS = flags.DEFINE_multi_enum("part", list(PARTS), list(PARTS), "What to time.")
_REPEATS = flags.DEFINE_integer("repeats", 5, "Timed calls of each.", lower_bound=1)
_DEVICES = flags.DEFINE_integer("devices", 0, "For a CPU to simulate.", lower_bound=0)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    devices.start(_DEVICES.value)
    for name in _PARTS.value:
        header, *rows = PARTS[name](SHAPES[_SCALE.value])
        print_table(header, rows)
        print(flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    app.run(main)
