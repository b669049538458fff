"""The Transformer of Vaswani et al. 2017, with post-norm as published or pre-norm (Xiong et al. 2020)."""

from typing import Any

from flax import linen as nn

from seqlab.config.schema import Vocabularies
from seqlab.models.configs import TransformerConfig
from seqlab.models.layers.embedding import Embeddings
from seqlab.models.layers.encoder_decoder import EncoderDecoder, NoSource
from seqlab.models.layers.transcriber import Transcriber
from seqlab.models.layers.transformer import Design, TransformerDecoder, TransformerEncoder


def transformer(config: TransformerConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    design = Design(
        *(config.width, config.hidden, config.heads, config.width // config.heads),
        *(config.encoder_layers, config.decoder_layers, config.dropout),
        pre_norm=config.norm == "pre",
    )
    embeddings = Embeddings.create(vocabularies, config.width, config.tie_embeddings, dtype)
    decoder = TransformerDecoder(design, dtype)
    if vocabularies.input == "audio":
        listener = TransformerEncoder(design, dtype, nn.Dense(config.width, dtype=dtype), "audio")
        return Transcriber(embeddings.target, embeddings.output, listener, decoder, config, config.stack, dtype)
    encoder = TransformerEncoder(design, dtype, embeddings.source) if vocabularies.input == "text" else NoSource(dtype)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, decoder)
