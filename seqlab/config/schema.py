"""Every setting of a run, apart from those that belong to one model or loss."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from seqlab.config.options import Settings, option

if TYPE_CHECKING:
    from seqlab.contracts.loss import Loss, LossContext
    from seqlab.contracts.model import Architecture
    from seqlab.contracts.signal import Signal
    from seqlab.decoding.rules import Rule

Presets = Mapping[str, Settings]  # by --size
Inputs = Mapping[str, tuple[str, ...]]
# Where no number of buckets is given, there are more than usual only while this much is padding.
USUAL_BUCKETS, MOST_BUCKETS, TOLERATED_PADDING = 8, 16, 0.15


@dataclass(frozen=True)
class Choices:
    """The flags with no dot."""

    task: str = option("g2p", "What to learn. `seqlab list` shows the choices here and below.")
    model: str = option("transformer", "The architecture: a name or an import path.")
    size: Literal["tiny", "small", "paper"] = option("small", "tiny is for tests, small trains on a laptop.")
    loss: str = option("xent", "The objective: a name or an import path.")
    reward: str = option("bleu", "What a sequence-level loss optimises: a name or an import path.")
    metric: tuple[str, ...] = option(("bleu",), "Metrics to report. The first picks the best checkpoint.")
    seed: int = option(0, "Decides initial weights, data order, dropout and samples.", at_least=0, below=2**31)
    init_from: str = option(
        "",
        "Start from this run's best weights, with its task, data, vocabulary and model; "
        "or from a published T5, as hf:NAME or a folder.",
    )


@dataclass(frozen=True)
class DataConfig:
    # The flags that must stay those of --init_from.
    bound: ClassVar[tuple[str, ...]] = ("data.vocab", "data.source_vocab", "data.vocab_size")

    path: str = option("", "A folder of {train,valid,test}.SIDE files (plain, .gz or .xz), or tfds:NAME.")
    source: str = option("", "The input side: a file suffix such as de, or a TFDS feature.")
    target: str = option("", "The output side.")
    vocab: str = option(
        "bpe",
        "bpe, unigram, word or char to learn one from train; or a SentencePiece .model file, a word list, "
        "or a run whose output vocabulary to use.",
    )
    source_vocab: str = option("shared", "shared for one vocabulary over both sides, or as --data.vocab.")
    vocab_size: int = option(4000, "The most entries that a learned vocabulary may have.", at_least=8)
    max_length: int = option(256, "Training pairs with more tokens on a side are dropped.", at_least=2, at_most=1024)
    prefix: str = option("", "Text to put before every source, as T5 expects.")

    def unused(self) -> tuple[str, ...]:
        """Flags that have no effect under these settings, and are refused."""
        return ()


@dataclass(frozen=True)
class TrainConfig:
    steps: int = option(4000, "Updates in all. Raise it to extend a finished run.", at_least=0)
    batch_tokens: int = option(1600, "Examples × padded length per update, over all devices.", at_least=1)
    accumulate: int = option(1, "Split each batch into this many passes, to save memory.", at_least=1)
    buckets: int = option(
        0,
        "The most batch shapes. More cost compilations and save padding. "
        f"0 takes {USUAL_BUCKETS}, or up to {MOST_BUCKETS} while over {TOLERATED_PADDING:.0%} is padding.",
        at_least=0,
    )
    optimizer: Literal["adamw", "sgd", "nesterov", "adagrad"] = option(
        "adamw", "The update rule. nesterov is SGD with a momentum of 0.99."
    )
    learning_rate: float = option(1e-3, "The rate at the end of warm-up.", above=0)
    warmup_steps: int = option(300, "Updates over which the rate rises from zero.", at_least=0)
    schedule: Literal["constant", "inverse_sqrt", "linear", "cosine"] = option(
        "constant", "The rate after warm-up. linear and cosine reach zero at --train.steps."
    )
    weight_decay: float = option(0.01, "Decoupled decay of matrices.", at_least=0)
    clip_norm: float = option(1.0, "Limit on the gradient's global norm; 0 for none.", at_least=0)
    average: float = option(
        0.1, "Validate and decode with weights averaged over about this last share of updates.", at_least=0, at_most=1
    )
    precision: Literal["auto", "bfloat16", "float32", "float64"] = option(
        "auto", "The type to compute in. auto is bfloat16 on accelerators and float32 on a CPU."
    )
    validate_every: int = option(500, "Updates between validations.", at_least=1)
    validate_with: Literal["greedy", "decode"] = option("greedy", "Validate greedily, or as the --decode flags say.")
    patience: int = option(10, "Stop after this many validations with no new best; 0 never stops.", at_least=0)
    checkpoint_every: int = option(500, "Updates between checkpoints.", at_least=1)
    log_every: int = option(100, "Updates between rows of metrics.jsonl.", at_least=1)


def _under(*methods: str) -> dict[str, tuple[str, ...]]:
    return {"method": methods}


_BEAM, _SAMPLE = _under("beam"), _under("sample", "mbr")


@dataclass(frozen=True)
class DecodeConfig:
    method: Literal["beam", "greedy", "sample", "mbr", "npad"] = option(
        "beam", "How to search. mbr picks the sample most like the others; npad the likeliest of noisy greedy chains."
    )
    beam_size: int = option(5, "Hypotheses kept at each step; 1 is greedy.", at_least=1, at_most=1024, only_if=_BEAM)
    length_penalty: float = option(1.0, "α in log p / ((5 + length) / 6)^α.", at_least=0, only_if=_BEAM)
    coverage_penalty: float = option(0.0, "β in β Σ log min(attention received, 1).", at_least=0, only_if=_BEAM)
    n_best: int = option(
        1, "Outputs per input.", at_least=1, at_most=1024, only_if=_under("beam", "sample", "mbr", "npad")
    )
    temperature: float = option(1.0, "Divides the scores.", above=0, only_if=_SAMPLE)
    top_k: int = option(0, "Draw among the k likeliest tokens; 0 for all.", at_least=0, only_if=_SAMPLE)
    top_p: float = option(1.0, "Draw among the fewest tokens with this mass.", above=0, at_most=1, only_if=_SAMPLE)
    candidates: int = option(32, "Samples or chains.", at_least=1, at_most=1024, only_if=_under("mbr", "npad"))
    reward: str = option("bleu", "How alike two samples are: any --reward.", only_if=_under("mbr"))
    noise: float = option(0.3, "σ₀: the noise at step t has deviation σ₀ / t.", at_least=0, only_if=_under("npad"))
    constraint: str = option("", "Which tokens may follow: a name or an import path. Empty for any.")
    lm_mode: Literal["rescore", "fuse"] = option(
        "rescore", "Whether --lm ranks the finished beam again, or joins every step of the search.", only_if=_BEAM
    )
    lm_weight: float = option(0.1, "λ in score + λ log p, under --lm.", at_least=0, only_if=_BEAM)
    ctc_weight: float = option(
        0.5,
        "The share of a CTC head in each step's score, if the model trains one.",
        at_least=0,
        at_most=1,
        only_if=_under("beam", "greedy"),
    )
    min_length: int = option(0, "Tokens before an output may end.", at_least=0, at_most=4096)
    max_length: int = option(
        0, "The most tokens in an output; 0 derives it from the source's length.", at_least=0, at_most=4096
    )
    batch_size: int = option(64, "Inputs decoded together. It does not change the outputs.", at_least=1)

    @property
    def width(self) -> int:
        """Hypotheses per input."""
        return {"greedy": 1, "beam": self.beam_size, "sample": self.n_best}.get(self.method, self.candidates)


@dataclass(frozen=True)
class ScoreConfig:
    tokenize: Literal["13a", "none", "intl", "char", "zh"] = option(
        "13a", "How BLEU and the n-gram rewards find words. Use none for text that is already tokenised."
    )
    lowercase: bool = option(False, "Ignore case.")
    evalb: str = option("", "An EVALB parameter file for bracket_f1, in place of the settings of COLLINS.prm.")


class Vocabularies(NamedTuple):
    """As much as a model or a constraint needs to know about the vocabularies."""

    source_size: int
    target_size: int
    shared: bool
    input: str = "text"  # as `Task.input`. Only text has a source vocabulary.
    # The text of each id. A token that starts a word starts with a space.
    source_spellings: tuple[str, ...] = ()
    target_spellings: tuple[str, ...] = ()
    writes: str = "words"  # as `Task.writes`
    # Under --task=multitask: which command starts this part's outputs, and how many there are.
    command: int = 0
    commands: int = 0


@dataclass(frozen=True)
class ModelConfig:
    """The `--model.*` flags of one architecture."""

    defaults: ClassVar[Settings] = {}  # what suits the model at any size, unless the task needs otherwise
    presets: ClassVar[Presets] = {}  # they may include the optimiser's settings
    # Each `Task.input` that it can be built for, with the flags that then have no effect.
    inputs: ClassVar[Inputs] = {"text": ()}
    offers: ClassVar[tuple[str, ...]] = ()  # what it can do beyond its kind's contract: see `LossConfig.needs`
    free: ClassVar[tuple[str, ...]] = ("model.dropout",)  # the flags that may differ from those of --init_from

    dropout: float = option(0.1, "The share of activations dropped in training.", at_least=0, below=1)

    def build(self, vocabularies: Any, dtype: Any, /) -> Architecture:
        """For the `Vocabularies` of a text task, or the `Signal` of any other."""
        raise NotImplementedError

    def unused(self) -> tuple[str, ...]:
        """Flags that have no effect under these settings, and are refused."""
        return ("decode.ctc_weight",)

    @classmethod
    def describe_published(cls, facts: Settings) -> Settings:
        """The flags of the published model whose config.json holds `facts`."""
        raise NotImplementedError

    def convert_published(self, tensors: Settings, vocabularies: Vocabularies) -> Any:
        """Its parameters, from its tensors by name."""
        raise NotImplementedError


@dataclass(frozen=True)
class LossConfig:
    """The `--loss.*` flags of one objective."""

    accepts: ClassVar[tuple[str, ...]] = ("stepwise",)  # kinds of model
    needs: ClassVar[tuple[str, ...]] = ()  # of `ModelConfig.offers`
    # Classes, or their import paths where importing them would be slow.
    estimator: ClassVar[str | type]  # a `Loss`, built from this config and a `LossContext`
    rule: ClassVar[str | type] = "seqlab.decoding.rules:Rule"  # how a model trained with it is decoded

    @classmethod
    def defaults(cls, scratch: Settings, warm: bool) -> Settings:
        """Changes to `scratch`, the task's and the model's settings for cross-entropy from random weights."""
        return cls.fine_tuning(scratch, rate_share=0.1) if warm else {}

    @classmethod
    def timetable(cls, steps: int, warm: bool) -> Settings:
        """Defaults that fit a schedule to the --train.steps that a run starts with. Extending it keeps them."""
        return {}

    @staticmethod
    def fine_tuning(scratch: Settings, rate_share: float) -> dict[str, Any]:
        """A short, gentle run. Every loss gets the same number of updates, so that they compare fairly."""
        steps = max(1, scratch["train.steps"] // 10)
        return {
            "train.steps": steps,
            "train.learning_rate": float(f"{min(scratch['train.learning_rate'], 2e-3) * rate_share:.2g}"),
            "train.schedule": "constant",
            # The start is the best until it is beaten, so patience would stop a loss that first has to recover.
            "train.patience": 0,
            # So few updates would not repay more compilations.
            "train.buckets": scratch["train.buckets"] or USUAL_BUCKETS,
            "train.warmup_steps": steps // 20,
            "train.validate_every": max(1, steps // 4),
            "train.checkpoint_every": max(1, steps // 4),
            "train.log_every": max(1, steps // 20),
        }

    def unused(self) -> tuple[str, ...]:
        """Flags that have no effect under these settings, and are refused."""
        return ()

    def check(self, config: Config) -> None:
        """Raises a `UserError` if the run's other settings make no sense with this loss."""

    def build(self, context: LossContext | Signal) -> Loss[Any]:
        return _loaded(self.estimator)(self, context)

    def decoding_rule(self) -> Rule:
        return _loaded(self.rule)()


def _loaded(class_or_path: str | type) -> Any:
    return pkgutil.resolve_name(class_or_path) if isinstance(class_or_path, str) else class_or_path


@dataclass(frozen=True)
class Config:
    """All settings of a run, resolved."""

    choices: Choices
    data: DataConfig
    model: ModelConfig
    loss: LossConfig
    train: TrainConfig
    decode: DecodeConfig
    score: ScoreConfig

    def flags(self) -> dict[str, Any]:
        """Every value, by flag name."""
        return {
            prefix_of(section) + name: value
            for section, values in dataclasses.asdict(self).items()
            for name, value in values.items()
        }


def prefix_of(section: str) -> str:
    return "" if section == "choices" else f"{section}."
