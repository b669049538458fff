"""Each architecture's flags and sizes. Kept apart from the modules so that `--help` need not import JAX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from seqlab.config.options import option
from seqlab.config.schema import ModelConfig, Vocabularies
from seqlab.errors import UserError

if TYPE_CHECKING:
    from seqlab.contracts.model import Stepwise

Presets = Mapping[str, Mapping[str, Any]]

_TINY_RUN = {"train.steps": 200, "train.warmup_steps": 20, "train.learning_rate": 1e-2, "train.buckets": 1}


@dataclass(frozen=True)
class TransformerConfig(ModelConfig):
    """Vaswani et al. 2017. The `paper` size is their base model."""

    presets: ClassVar[Presets] = {
        "tiny": {
            **{"model.width": 16, "model.hidden": 32, "model.heads": 2},
            **{"model.encoder_layers": 1, "model.decoder_layers": 2, **_TINY_RUN},
        },
        "small": {"train.learning_rate": 2e-3},
        "paper": {
            **{"model.width": 512, "model.hidden": 2048, "model.heads": 8, "model.norm": "post"},
            **{"model.encoder_layers": 6, "model.decoder_layers": 6, "data.vocab_size": 37000},
            **{"train.learning_rate": 7e-4, "train.warmup_steps": 4000, "train.schedule": "inverse_sqrt"},
            **{"train.steps": 100_000, "train.batch_tokens": 25_000, "train.validate_every": 2000},
        },
    }

    width: int = option(128, "Features of the embeddings and the residual stream.", at_least=2)
    hidden: int = option(512, "Features inside each feed-forward block.", at_least=1)
    heads: int = option(4, "Attention heads.", at_least=1)
    encoder_layers: int = option(3, "Layers of the encoder.", at_least=1)
    decoder_layers: int = option(3, "Layers of the decoder.", at_least=1)
    norm: Literal["pre", "post"] = option("pre", "Normalise each block's input, or its sum with the residual.")
    tie_embeddings: bool = option(True, "One matrix for inputs and outputs, and for the source under one vocabulary.")

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise UserError(f"--model.width={self.width} must be even and a multiple of --model.heads={self.heads}.")

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.transformer import transformer

        return transformer(self, vocabularies, dtype)


@dataclass(frozen=True)
class LSTMConfig(ModelConfig):
    """Bahdanau et al. 2015 and Luong et al. 2015. The `paper` size is Luong's."""

    presets: ClassVar[Presets] = {
        "tiny": {"model.embedding": 8, "model.hidden": 16, **_TINY_RUN},
        "small": {"train.learning_rate": 4e-3, "train.warmup_steps": 100},
        "paper": {
            **{"model.embedding": 1000, "model.hidden": 1000, "model.dropout": 0.2, "model.tie_embeddings": False},
            **{"model.encoder_layers": 4, "model.decoder_layers": 4, "data.vocab_size": 50000},
            **{"train.learning_rate": 1e-3, "train.warmup_steps": 4000, "train.schedule": "inverse_sqrt"},
            **{"train.steps": 350_000, "train.batch_tokens": 4096, "train.validate_every": 5000},
        },
    }

    embedding: int = option(128, "Features of the embeddings and of the readout.", at_least=1)
    hidden: int = option(256, "Units of each decoder layer; each direction of the encoder has half.", at_least=2)
    encoder_layers: int = option(1, "Bidirectional layers of the encoder.", at_least=1)
    decoder_layers: int = option(1, "Layers of the decoder.", at_least=1)
    attention: Literal["luong", "bahdanau"] = option(
        "luong", "luong updates, then attends with a bilinear score; bahdanau attends with an additive one first."
    )
    input_feeding: bool = option(True, "Feed each readout to the next step.", only_if={"attention": ("luong",)})
    tie_embeddings: bool = option(True, "One matrix for inputs and outputs, and for the source under one vocabulary.")

    def __post_init__(self) -> None:
        if self.hidden % 2:
            raise UserError(f"--model.hidden={self.hidden} must be even: each direction of the encoder has half.")

    def build(self, vocabularies: Vocabularies, dtype: Any) -> Stepwise:
        from seqlab.models.lstm import lstm

        return lstm(self, vocabularies, dtype)
