"""An LSTM encoder and an LSTM decoder with attention.

bahdanau (Bahdanau et al. 2015): attend from the old state with v·tanh(W s + U h), update on the input and the
context, and read out from state, context and input. The paper's GRUs and maxout are LSTMs and a tanh here.

luong (Luong et al. 2015): update, attend from the new state with s·W h, and read out from state and context. With
input feeding the readout joins the next input.

vinyals (Vinyals et al. 2015): as luong, with the additive score. State and context pass through the readout layer
before they predict and are fed forward.

The decoder starts from the mean of the encoder's states, not from the last one.
"""

from typing import Any

from flax import linen as nn
from jaxtyping import Array, Key

from seqlab.config.schema import Vocabularies
from seqlab.contracts.batch import Source
from seqlab.models.configs import LSTMConfig
from seqlab.models.layers.attention_decoder import AttentionDecoder
from seqlab.models.layers.dropout import Dropout
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import Encoded, EncoderDecoder, NoSource, read_stream
from seqlab.models.layers.recurrent import LSTM, Bidirectional, time_first


def lstm(config: LSTMConfig, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    embeddings = Embeddings.create(vocabularies, config.embedding, config.tie_embeddings, dtype)
    encoder = LSTMEncoder(config, dtype, embeddings.source) if vocabularies.input == "text" else NoSource(dtype)
    return EncoderDecoder(embeddings.target, embeddings.output, encoder, AttentionDecoder(config, dtype))


class LSTMEncoder(nn.Module):
    config: LSTMConfig
    dtype: Any
    embedding: Embedding

    @nn.compact
    def __call__(self, source: Source, keys: Key[Array, " B"] | None) -> Encoded:
        tokens, mask, seeds = time_first(read_stream(source["text"], keys))
        x, hidden = self.embedding(tokens), self.config.hidden
        for index in range(self.config.encoder_layers):
            x, name = Dropout(self.config.dropout)(x, seeds), f"layer_{index}"
            if self.config.encoder == "bidirectional":
                x = Bidirectional(hidden // 2, self.dtype, name=name)(x, mask)
            else:
                x = LSTM(hidden, self.dtype, reverse=True, name=name)(x, mask)
        return Encoded(*time_first((x, mask)))
