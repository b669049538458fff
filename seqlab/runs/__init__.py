"""A trained run, loaded: evaluate it, and compare it with others. What else it can do depends on its outputs."""

import pkgutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqlab import registry
from seqlab.config.options import Settings
from seqlab.config.resolve import component, for_trained_run, trained_task
from seqlab.config.schema import Config
from seqlab.contracts.metric import References
from seqlab.errors import UserError
from seqlab.files import write_text
from seqlab.metrics.scoring import Outputs, create_metric, paired_p_value, score
from seqlab.training import devices
from seqlab.training.checkpoints import Checkpoints


def open_run(workdir: Path, checkpoint: str, given: Settings) -> Any:
    task = component("task", trained_task(given, workdir))
    return pkgutil.resolve_name(registry.RUNS[task.output])(workdir, checkpoint, given)


class Run:
    """What `seqlab.load` returns. Methods take the `--decode.*` flags as keywords: `beam_size=10`."""

    def __init__(self, workdir: Path, checkpoint: str, given: Settings) -> None:
        self.workdir, self._given = workdir, given
        self.config = config = self._configure(given)
        self.task = component("task", config.choices.task)()
        devices.start()
        self._dtype = devices.compute_dtype(config.train.precision)
        self.step, self._weights = Checkpoints(workdir).weights(checkpoint)

    def join(self, partners: Sequence["Run"], lm: "Run | None") -> None:
        """`partners` are other runs to ensemble with, and `lm` is a language model for the beam search."""
        if partners or lm:
            raise UserError(f"--{'lm' if lm else 'ensemble'} has no effect with --task={self.config.choices.task}.")

    def select(self, to: str, inputs: Path | None = None) -> Any:
        """The run that --to means, for these `inputs`."""
        if to:
            raise UserError(f"--to has no effect with --task={self.config.choices.task}.")
        return self

    def examples(self, split: str) -> Any:
        raise NotImplementedError

    def read(self, inputs: Path, references: Sequence[Path]) -> Any:
        """Examples from new files."""
        raise NotImplementedError

    def references(self, examples: Any) -> References:
        return ()

    def outputs(self, examples: Any, config: Config, **options: Any) -> Outputs:
        """What the metrics of `config` read."""
        raise NotImplementedError

    def evaluate(
        self, split: str = "test", examples: Any = None, output: Path | None = None, **options: Any
    ) -> dict[str, Any]:
        """Scores a split, or `examples` under that name. The hypotheses are saved in the run, or to `output`.

        If no metric needs any, each example's log-probability is saved in their place.
        """
        examples = self.examples(split) if examples is None else examples
        outputs = self.outputs(examples, self.config, **options)
        scores = score(outputs, self.references(examples), self.config.choices.metric, self.config.score)
        lines = outputs.get("texts") or outputs.get("log_probs") or [-one.nats for one in outputs["likelihoods"]]
        text, search = "".join(f"{line}\n" for line in lines), self._with(options).decode
        method = f"beam{search.beam_size}" if search.method == "beam" else search.method
        name = self.file_name(f"{split}.txt", text.encode(), method if "texts" in outputs else "logp")
        path = Path(output or self.workdir / "hypotheses" / name)
        write_text(path, text)
        return {**scores, "step": self.step, "examples": len(examples), "hypotheses": str(path)}

    def metric_names(self) -> Sequence[str]:
        """The main figures in what `evaluate` returns."""
        return self.config.choices.metric

    def file_name(self, name: str, content: bytes, *notes: str) -> str:
        """The checksum keeps what other data or other settings give from replacing this file."""
        stem, _, suffix = name.rpartition(".")
        return "-".join((stem, f"step{self.step}", *notes, f"{zlib.crc32(content):08x}.{suffix}"))

    def _with(self, options: Settings) -> Config:
        given = {f"decode.{name}": value for name, value in options.items()}
        return self._configure({**self._given, **given}) if given else self.config

    def _configure(self, given: Settings) -> Config:
        return for_trained_run(given, self.workdir)


def compare(runs: Sequence[Run], split: str) -> list[dict[str, Any]]:
    """Scores every run on the first one's data and metrics, with the p-value of its difference from the first."""
    config, examples = runs[0].config, runs[0].examples(split)
    for run in runs[1:]:
        if run.examples(split) != examples:
            raise UserError(
                f"{run.workdir} and {runs[0].workdir} have different {split} data. Choose with --data.path."
            )
    references = runs[0].references(examples)
    outputs = [run.outputs(examples, config) for run in runs]
    metric = create_metric(config.choices.metric[0], config.score)
    baseline = outputs[0][metric.reads]
    return [
        {
            **{"run": str(run.workdir), "step": run.step, "metrics": list(config.choices.metric)},
            **score(own, references, config.choices.metric, config.score),
            "p_value": paired_p_value(metric, baseline, own[metric.reads], references) if index else None,
        }
        for index, (run, own) in enumerate(zip(runs, outputs, strict=True))
    ]
