"""The flags and sizes of the recurrent models, and how each wires the decoder that they share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from seqlab.config.options import Settings, option
from seqlab.config.schema import Inputs, Presets, Vocabularies
from seqlab.errors import UserError
from seqlab.models.configs.shared import TINY_RUN, HearingConfig, TextConfig

if TYPE_CHECKING:
    from seqlab.contracts.model import Stepwise


class Wiring(NamedTuple):
    """The choices in which attention decoders differ."""

    embedding: int  # features of an input that the first layer reads; any further ones join the query
    hidden: int
    layers: int
    attend_after: int  # layers that are updated before attention. With none, the query is the old top state.
    score: Literal["additive", "bilinear", "dot", "mlp"]
    feed: Literal["nothing", "readout", "context"]  # what joins the next step's input
    readout: Literal["dense", "dense_with_input", "deep", "state", "state_and_context"]
    upper_context: Literal["none", "previous", "current"] = "none"  # what the layers above the first are given
    residual: bool = False  # around the layers above the first
    bridge: Literal["none", "hidden", "both"] = "hidden"  # the parts of the state that start from the source's mean
    gate: bool = False  # scale the context by a sigmoid of the state


@dataclass(frozen=True)
class RecurrentConfig(TextConfig):
    @property
    def wiring(self) -> Wiring:
        raise NotImplementedError


@dataclass(frozen=True)
class LSTMConfig(RecurrentConfig):
    """Bahdanau et al. 2015, Luong et al. 2015 and Vinyals et al. 2015. The `paper` size is Luong's."""

    inputs: ClassVar[Inputs] = {"text": (), "nothing": ("model.encoder_layers", "model.encoder", "model.attention")}
    presets: ClassVar[Presets] = {
        "tiny": {"model.embedding": 8, "model.hidden": 16, **TINY_RUN},
        "small": {"train.learning_rate": 4e-3, "train.warmup_steps": 100},
        "paper": {
            **{"model.embedding": 1000, "model.hidden": 1000, "model.dropout": 0.2, "model.tie_embeddings": False},
            **{"model.encoder_layers": 4, "model.decoder_layers": 4, "data.vocab_size": 50000},
            **{"train.learning_rate": 1e-3, "train.warmup_steps": 4000, "train.schedule": "inverse_sqrt"},
            **{"train.steps": 350_000, "train.batch_tokens": 4096, "train.validate_every": 5000},
        },
    }

    embedding: int = option(128, "Features of the embeddings and of the readout.", at_least=1)
    hidden: int = option(256, "Units of each layer; each direction of a bidirectional one has half.", at_least=2)
    encoder_layers: int = option(1, "Layers of the encoder.", at_least=1)
    decoder_layers: int = option(1, "Layers of the decoder.", at_least=1)
    encoder: Literal["bidirectional", "reversed"] = option("bidirectional", "Read both ways, or from the last token.")
    attention: Literal["luong", "bahdanau", "vinyals"] = option(
        "luong",
        "luong updates, then attends with a bilinear score; vinyals with an additive one; "
        "bahdanau attends with an additive one first.",
    )
    input_feeding: bool = option(
        True, "Feed each readout to the next step.", only_if={"attention": ("luong", "vinyals")}
    )

    def __post_init__(self) -> None:
        if self.hidden % 2:
            raise UserError(f"--model.hidden={self.hidden} must be even: each direction of the encoder has half.")

    @property
    def wiring(self) -> Wiring:
        sizes = self.embedding, self.hidden, self.decoder_layers
        if self.attention == "bahdanau":
            return Wiring(*sizes, attend_after=0, score="additive", feed="nothing", readout="dense_with_input")
        return Wiring(
            *sizes,
            attend_after=self.decoder_layers,
            score="bilinear" if self.attention == "luong" else "additive",
            feed="readout" if self.input_feeding else "nothing",
            readout="dense",
        )

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.lstm import lstm

        return lstm(self, vocabularies, dtype)


@dataclass(frozen=True)
class GNMTConfig(RecurrentConfig):
    """Wu et al. 2016."""

    defaults: ClassVar[Settings] = {"decode.length_penalty": 0.2, "decode.coverage_penalty": 0.2}
    presets: ClassVar[Presets] = {
        "tiny": {"model.hidden": 12, "model.encoder_layers": 3, **TINY_RUN},
        "small": {"train.learning_rate": 4e-3, "train.warmup_steps": 100},
        "paper": {
            **{"model.hidden": 1024, "model.encoder_layers": 8, "model.decoder_layers": 8, "model.dropout": 0.2},
            **{"model.context": "previous", "model.tie_embeddings": False, "data.vocab_size": 32000},
            **{"train.learning_rate": 2e-4, "train.clip_norm": 5.0, "train.batch_tokens": 4096},
            **{"train.steps": 1_000_000, "train.validate_every": 5000},
        },
    }

    hidden: int = option(192, "Features of the embeddings, and units of every LSTM.", at_least=1)
    encoder_layers: int = option(2, "Layers of the encoder, of which the first is bidirectional.", at_least=2)
    decoder_layers: int = option(2, "Layers of the decoder, of which the first attends.", at_least=2)
    context: Literal["current", "previous"] = option("current", "Which step's context the upper layers are given.")

    @property
    def wiring(self) -> Wiring:
        return Wiring(
            *(self.hidden, self.hidden, self.decoder_layers),
            attend_after=1,
            score="additive",
            feed="context",
            readout="state",
            upper_context=self.context,
            residual=True,
            bridge="none",
        )

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.gnmt import gnmt

        return gnmt(self, vocabularies, dtype)


@dataclass(frozen=True)
class MixerRNNConfig(RecurrentConfig):
    """Ranzato et al. 2016."""

    presets: ClassVar[Presets] = {
        "tiny": {"model.hidden": 12, **TINY_RUN},
        # The query reads the LSTM's cell, which has no bound. At 4e-3, gradients explode on tasks that copy.
        "small": {"train.learning_rate": 1.5e-3, "train.warmup_steps": 100},
        "paper": {
            **{"model.hidden": 256, "model.dropout": 0.0, "model.tie_embeddings": False},
            **{"data.vocab": "word", "data.vocab_size": 50000},
            **{"train.optimizer": "sgd", "train.learning_rate": 0.2, "train.clip_norm": 10.0},
            **{"train.weight_decay": 0.0, "train.batch_tokens": 800, "train.steps": 120_000},
            "train.validate_every": 5000,
        },
    }

    hidden: int = option(192, "Features of each embedding, and units of the LSTM.", at_least=1)
    window: int = option(5, "Source positions in the mean that makes a key.", at_least=1)

    @property
    def wiring(self) -> Wiring:
        return Wiring(
            *(self.hidden, self.hidden, 1),
            attend_after=0,
            score="dot",
            feed="nothing",
            readout="state_and_context",
            bridge="none",
        )

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.mixer_rnn import mixer_rnn

        return mixer_rnn(self, vocabularies, dtype)


@dataclass(frozen=True)
class LASConfig(RecurrentConfig, HearingConfig):
    """Chan et al. 2016."""

    inputs: ClassVar[Inputs] = {"audio": ()}
    # Their sampling trick, under --loss=scheduled_sampling.
    defaults: ClassVar[Settings] = {"loss.schedule": "constant", "loss.min_gold": 0.9}
    presets: ClassVar[Presets] = {
        "tiny": {"model.embedding": 8, "model.hidden": 16, "model.listener": 8, **TINY_RUN},
        "small": {"train.learning_rate": 3e-3, "train.warmup_steps": 200, "model.dropout": 0.2},
        "paper": {
            **{"model.listener": 256, "model.pyramid": 3, "model.stack": 1, "model.ctc_weight": 0.0},
            **{"model.embedding": 512, "model.hidden": 512, "model.decoder_layers": 2, "model.tie_embeddings": False},
            **{"train.learning_rate": 5e-4, "train.warmup_steps": 2000, "train.batch_tokens": 8192},
            **{"train.steps": 300_000, "train.validate_every": 5000, "decode.beam_size": 32},
        },
    }

    stack: int = option(2, "Frames of audio that the encoder reads as one.", at_least=1, at_most=16)
    listener: int = option(96, "Units of each direction of the encoder.", at_least=1)
    pyramid: int = option(2, "Encoder layers above the first. Each halves the length.", at_least=0, at_most=5)
    embedding: int = option(64, "Features of the embeddings and of the readout.", at_least=1)
    hidden: int = option(160, "Units of each decoder layer.", at_least=1)
    decoder_layers: int = option(1, "Layers of the decoder.", at_least=1)

    @property
    def wiring(self) -> Wiring:
        sizes = self.embedding, self.hidden, self.decoder_layers
        return Wiring(*sizes, self.decoder_layers, score="mlp", feed="context", readout="dense", bridge="none")

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.las import las

        return las(self, vocabularies, dtype)


@dataclass(frozen=True)
class ShowAttendTellConfig(RecurrentConfig):
    """Xu et al. 2015. Its attention is soft, or hard under --loss=hard_attention."""

    inputs: ClassVar[Inputs] = {"pictures": ()}
    offers: ClassVar[tuple[str, ...]] = ("hard attention",)
    free: ClassVar[tuple[str, ...]] = ("model.dropout", "model.coverage")
    presets: ClassVar[Presets] = {
        "tiny": {"model.embedding": 8, "model.hidden": 16, "model.channels": 4, "model.convolutions": 2, **TINY_RUN},
        "small": {"train.learning_rate": 3e-3, "train.warmup_steps": 100, "model.dropout": 0.3, "model.coverage": 0.1},
        "paper": {
            **{"model.embedding": 512, "model.hidden": 1800, "model.dropout": 0.5, "model.tie_embeddings": False},
            **{"train.learning_rate": 2e-4, "train.steps": 200_000, "train.validate_every": 5000},
        },
    }

    embedding: int = option(128, "Features of the embeddings and of the readout.", at_least=1)
    hidden: int = option(192, "Units of the LSTM.", at_least=1)
    coverage: float = option(1.0, "Weight of the doubly stochastic penalty, Σ (1 − attention received)².", at_least=0)
    channels: int = option(16, "Of the first layer of the CNN that reads pixels. Each layer doubles them.", at_least=1)
    convolutions: int = option(5, "Layers of that CNN. Each halves the picture.", at_least=1, at_most=8)

    @property
    def wiring(self) -> Wiring:
        sizes = self.embedding, self.hidden, 1
        return Wiring(*sizes, 0, score="additive", feed="nothing", readout="deep", bridge="both", gate=True)

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.show_attend_tell import show_attend_tell

        return show_attend_tell(self, vocabularies, dtype)
