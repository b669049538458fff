"""A trained run, loaded: decode with it, evaluate it, compare it with others."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from seqlab.config.resolve import Settings, component, for_trained_run
from seqlab.config.schema import Config, DecodeConfig
from seqlab.contracts.model import Model
from seqlab.contracts.task import Example
from seqlab.data.codec import Codec
from seqlab.data.text import clean
from seqlab.decoding.decoder import Decoder, Output, require_probabilities
from seqlab.decoding.search import Member
from seqlab.errors import UserError
from seqlab.files import write_text
from seqlab.metrics.scoring import create_metric, paired_p_value, score
from seqlab.report.console import say
from seqlab.training import devices
from seqlab.training.checkpoints import Checkpoints
from seqlab.training.setup import VOCABULARY_FOLDER, read_split, reward_context, rule_at

_BATCHES_AT_A_TIME = 64  # lines are sorted by length within this many batches


class Run:
    """What `seqlab.load` returns. Methods take the `--decode.*` flags as keywords: `beam_size=10`."""

    def __init__(self, workdir: Path, checkpoint: str, given: Settings, partners: Sequence["Run"] = ()) -> None:
        """`partners` are other runs to ensemble with."""
        self.workdir, self._given = workdir, given
        self.config = config = for_trained_run(given, workdir)
        devices.start()
        checkpoints, dtype = Checkpoints(workdir), devices.compute_dtype(config.train.precision)
        self.step = checkpoints.find(checkpoint)
        weights = checkpoints.restore_weights(self.step)
        self.codec = Codec.load(component("task", config.choices.task)(), workdir / VOCABULARY_FOLDER)
        model = Model(weights["params"], config.model.build(self.codec.sizes, dtype), dtype)
        self.members = [Member(model, weights.get("decoding"), rule_at(config, self.step))]
        self._decoder = Decoder(self.codec, reward_context(config, self.codec))
        for partner in partners:
            if _spellings(partner.codec) != _spellings(self.codec):
                raise UserError(f"{partner.workdir} and {workdir} have different vocabularies, so cannot be ensembled.")
            self.members += partner.members
            require_probabilities(self.members, "--ensemble")

    def decode(self, lines: Iterable[str], **options: Any) -> list[str]:
        """The best output for each line."""
        return [outputs[0].text for outputs in self.search(lines, **options)]

    def search(self, lines: Iterable[str], **options: Any) -> Iterator[list[Output]]:
        """The `n_best` outputs for each line, with their scores. Reads and yields as it goes, in bounded memory."""
        if isinstance(lines, str):
            raise UserError("Pass a list of lines, not one string.")
        config, remaining, done, cut = self._with(options), map(clean, lines), 0, 0
        while chunk := list(islice(remaining, _BATCHES_AT_A_TIME * config.decode.batch_size)):
            found = self._decoder.decode(self.members, chunk, config.decode, config.choices.seed, first=done)
            done, cut = done + len(chunk), cut + sum(not outputs[0].complete for outputs in found)
            yield from found
        if cut:
            say(f"{cut:,} of {done:,} outputs were cut at the length limit; --decode.max_length changes it.")

    def log_probs(self, lines: Sequence[str], outputs: Sequence[str]) -> list[float]:
        """The log-probability of each output given its line, in nats, EOS included."""
        if isinstance(lines, str) or len(lines) != len(outputs):
            raise UserError("Pass a list of lines, and a list of as many outputs.")
        lines, outputs = list(map(clean, lines)), list(map(clean, outputs))
        return self._decoder.log_probs(self.members, lines, outputs, self.config.decode.batch_size)

    def examples(self, split: str) -> list[Example]:
        return read_split(self.codec.task, self.config, split)

    def evaluate(
        self, split: str = "test", examples: Sequence[Example] | None = None, output: Path | None = None, **options: Any
    ) -> dict[str, Any]:
        """Scores a split, or `examples` under that name. The hypotheses are saved in the run, or to `output`."""
        examples = self.examples(split) if examples is None else examples
        hypotheses = self.decode([example.source for example in examples], **options)
        scores = score(hypotheses, [e.references for e in examples], self.config.choices.metric, self.config.score)
        text = "".join(line + "\n" for line in hypotheses)
        # The checksum keeps other data or other settings from replacing this file.
        name = f"{split}-step{self.step}-{_describe(self._with(options).decode)}-{zlib.crc32(text.encode()):08x}.txt"
        path = Path(output or self.workdir / "hypotheses" / name)
        write_text(path, text)
        return {**scores, "step": self.step, "examples": len(examples), "hypotheses": str(path)}

    def _with(self, options: Settings) -> Config:
        given = {f"decode.{name}": value for name, value in options.items()}
        return for_trained_run({**self._given, **given}, self.workdir) if given else self.config


def compare(runs: Sequence[Run], split: str) -> list[dict[str, Any]]:
    """Scores every run on the first one's data and metrics, with the p-value of its difference from the first."""
    config, examples = runs[0].config, runs[0].examples(split)
    for run in runs[1:]:
        if run.examples(split) != examples:
            raise UserError(
                f"{run.workdir} and {runs[0].workdir} have different {split} data. Choose with --data.path."
            )
    sources, references = zip(*examples, strict=True)
    outputs = [run.decode(sources) for run in runs]
    metric = create_metric(config.choices.metric[0], config.score)
    return [
        {
            **{"run": str(run.workdir), "step": run.step, "metrics": list(config.choices.metric)},
            **score(hypotheses, references, config.choices.metric, config.score),
            "p_value": paired_p_value(metric, outputs[0], hypotheses, references) if index else None,
        }
        for index, (run, hypotheses) in enumerate(zip(runs, outputs, strict=True))
    ]


def _spellings(codec: Codec) -> tuple[list[str], list[str]]:
    return codec.source.spellings, codec.target.spellings


def _describe(options: DecodeConfig) -> str:
    return f"beam{options.beam_size}" if options.method == "beam" else options.method
