"""A trained run whose outputs are text: search, sample, score and show attention."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from seqlab.config.options import Settings
from seqlab.config.schema import Config, DecodeConfig
from seqlab.contracts.metric import References
from seqlab.contracts.model import Model
from seqlab.contracts.task import Example
from seqlab.data.codec import Codec
from seqlab.data.parallel import read_examples
from seqlab.data.text import clean, stream_lines
from seqlab.decoding.decoder import AttentionMap, Decoder, Output, require_probabilities
from seqlab.decoding.search import Member
from seqlab.errors import UserError
from seqlab.metrics.scoring import Outputs, gather
from seqlab.report.console import say
from seqlab.runs import Run
from seqlab.training.problem import check_metrics, rule_at
from seqlab.training.text import read_split, reward_context

_BATCHES_AT_A_TIME = 64  # lines are sorted by length within this many batches


class TextRun(Run):
    def __init__(self, workdir: Path, checkpoint: str, given: Settings) -> None:
        super().__init__(workdir, checkpoint, given)
        config, self.codec = self.config, self._load_codec()
        model = Model(self._weights["params"], config.model.build(self.codec.sizes, self._dtype), self._dtype)
        self.members = [Member(model.detached(), self._weights.get("decoding"), rule_at(config, self.step))]
        self._decoder = Decoder(self.codec, reward_context(config, self.codec))
        self._lm: TextRun | None = None

    def join(self, partners: Sequence[Run], lm: Run | None) -> None:
        if lm is not None and (not isinstance(lm, TextRun) or lm.task.conditional):
            raise UserError(f"--lm={lm.workdir} is not a language model. Train one with --task=lm.")
        for partner in partners:
            if not isinstance(partner, TextRun) or _interface(partner.codec) != _interface(self.codec):
                raise UserError(
                    f"{partner.workdir} and {self.workdir} differ in vocabulary or input, so cannot be ensembled."
                )
            self.members += partner.members
            require_probabilities(self.members, "--ensemble")
        self._lm = lm
        self._check_language_model(self.config, self._given)

    def decode(self, lines: Iterable[str], **options: Any) -> list[str]:
        """The best output for each line."""
        return [outputs[0].text for outputs in self.search(lines, **options)]

    def search(self, lines: Iterable[str], **options: Any) -> Iterator[list[Output]]:
        """The `n_best` outputs for each line, with their scores. Reads and yields as it goes, in bounded memory."""
        if isinstance(lines, str | Path):
            raise UserError("Pass a list of lines, not one string.")
        return self._search(map(self.codec.source.clean, lines), self._with(options))

    def sample(self, count: int, **options: Any) -> list[str]:
        """Lines that a language model draws, from no prompt."""
        if self.task.conditional:
            raise UserError(f"{self.workdir} needs an input. Use `seqlab decode --decode.method=sample`.")
        config = self._with({**options, "method": "sample", "n_best": 1})
        return [outputs[0].text for outputs in self._search(repeat("", count), config, blank_too=True)]

    def attention(self, line: str, output: str) -> dict[str, AttentionMap]:
        """The model's attention as it writes `output`, under "source", "encoder" and "decoder" where it has them."""
        if not (maps := self.attention_maps(line, output)):
            raise UserError(f"The model in {self.workdir} has no attention to show.")
        return maps

    def attention_maps(self, line: str, output: str) -> dict[str, AttentionMap]:
        """The same, or none."""
        return self._decoder.attention(self.members[0], self.codec.source.clean(line), clean(output))

    def log_probs(self, lines: Sequence[str], outputs: Sequence[str]) -> list[float]:
        """The log-probability of each output given its line, in nats, EOS included."""
        if isinstance(lines, str) or len(lines) != len(outputs):
            raise UserError("Pass a list of lines, and a list of as many outputs.")
        lines, outputs = list(map(self.codec.source.clean, lines)), list(map(clean, outputs))
        return self._decoder.log_probs(self.members, lines, outputs, self.config.decode.batch_size)

    def examples(self, split: str) -> list[Example]:
        return list(read_split(self.task, self.config, split))

    def read(self, inputs: Path, references: Sequence[Path]) -> list[Example]:
        """A language model is scored on its input, and takes no references."""
        if self.task.conditional != bool(references):
            problem = "has no effect on a language model, which is scored on --input" if references else "is missing"
            raise UserError(f"--references {problem}.")
        if not references:
            return [Example("", (line,)) for line in stream_lines(inputs) if line]
        return read_examples(inputs, references, self.task.records, self.codec.source.read)

    def references(self, examples: Sequence[Example]) -> References:
        return [example.references for example in examples]

    def outputs(self, examples: Sequence[Example], config: Config, **options: Any) -> Outputs:
        """What the metrics of `config` read."""
        check_metrics(dataclasses.replace(config, loss=self.config.loss), self.task)
        sources = [example.source for example in examples]
        return gather(
            config.choices.metric,
            config.score,
            texts=lambda: self.decode(sources, **options),
            log_probs=lambda: self.log_probs(sources, [example.references[0] for example in examples]),
        )

    def expert_loads(self, examples: Sequence[Example]) -> dict[str, list[float]]:
        """For each mixture of experts, the share of its work that each one does, as the references are read."""
        sources, references = [e.source for e in examples], [e.references[0] for e in examples]
        return self._decoder.expert_loads(self.members[0], sources, references, self.config.decode.batch_size)

    def _load_codec(self) -> Codec:
        return Codec.load(self.task, self.config.data, self.workdir)

    def _with(self, options: Settings) -> Config:
        config = super()._with(options)
        self._check_language_model(config, {f"decode.{name}": value for name, value in options.items()})
        return config

    def _search(self, lines: Iterator[str], config: Config, blank_too: bool = False) -> Iterator[list[Output]]:
        options, done, cut = config.decode, 0, 0
        fusing, rescoring = (self._lm if options.lm_mode == mode else None for mode in ("fuse", "rescore"))
        wanted = dataclasses.replace(options, n_best=options.beam_size) if rescoring else options
        while chunk := list(islice(lines, _BATCHES_AT_A_TIME * options.batch_size)):
            guide = fusing.members[0] if fusing else None
            found = self._decoder.decode(self.members, chunk, wanted, config.choices.seed, done, guide, blank_too)
            found = _rescored(found, rescoring, options) if rescoring else found
            done, cut = done + len(chunk), cut + sum(not outputs[0].complete for outputs in found)
            yield from found
        if cut:
            say(f"{cut:,} of {done:,} outputs were cut at the length limit; --decode.max_length changes it.")

    def _check_language_model(self, config: Config, given: Settings) -> None:
        if self._lm is None:
            for name in {"decode.lm_mode", "decode.lm_weight"} & given.keys():
                raise UserError(f"--{name} has no effect without --lm.")
        elif config.decode.method != "beam":
            raise UserError(f"--lm needs --decode.method=beam, not {config.decode.method}.")
        elif config.decode.lm_mode == "fuse" and self._lm.codec.target.spellings != self.codec.target.spellings:
            raise UserError(
                f"To be fused, --lm needs this run's vocabulary. Train it with --data.vocab={self.workdir}."
            )


def _rescored(found: list[list[Output]], lm: TextRun, options: DecodeConfig) -> list[list[Output]]:
    """Adds the language model's opinion of each text to its score, and keeps the best."""
    texts = [output.text for outputs in found for output in outputs]
    log_probs = iter(lm.log_probs([""] * len(texts), texts))
    scored = ([o._replace(score=o.score + options.lm_weight * next(log_probs)) for o in outputs] for outputs in found)
    return [sorted(outputs, key=lambda output: -output.score)[: options.n_best] for outputs in scored]


def _interface(codec: Codec) -> tuple[Any, list[str]]:
    return codec.source.identity(), codec.target.spellings
