"""T5 (Raffel et al. 2020): a pre-norm Transformer with no biases, RMS norms and relative positions.

T5 scales neither its embeddings nor its attention scores, and `convert` moves those factors into the weights. Dropout
is applied to the inputs and to each block's output only, not to attention weights or inside a block.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from seqlab.config.schema import Vocabularies
from seqlab.errors import UserError
from seqlab.models.configs import T5Config
from seqlab.models.layers.embedding import Embedding, Embeddings
from seqlab.models.layers.encoder_decoder import EncoderDecoder
from seqlab.models.layers.transformer import Design, TransformerDecoder, TransformerEncoder


def t5(config: T5Config, vocabularies: Vocabularies, dtype: Any) -> EncoderDecoder:
    design = Design(
        *(config.width, config.hidden, config.heads, config.head_size),
        *(config.encoder_layers, config.decoder_layers, config.dropout),
        biases=False,
        epsilon=config.epsilon,
        gated=config.feed_forward == "gated-gelu",
        relative=(config.buckets, config.max_distance),
    )
    # The two inputs share a matrix even where the output has its own.
    source, target, output = Embeddings.create(vocabularies, config.width, True, dtype)
    output = output if config.tie_embeddings else Embedding(vocabularies.target_size, config.width, dtype)
    return EncoderDecoder(target, output, TransformerEncoder(design, dtype, source), TransformerDecoder(design, dtype))


def convert(config: T5Config, tensors: Mapping[str, np.ndarray], vocabulary_size: int) -> PyTree:
    """Parameters from the tensors of transformers' T5ForConditionalGeneration. Rows that no token has are dropped."""

    def matrix(prefix: str, *names: str) -> dict[str, np.ndarray]:
        parts = [tensors[f"{prefix}.{name}.weight"].T * (config.head_size**0.5 if name == "q" else 1) for name in names]
        return {"kernel": np.concatenate(parts, axis=1)}

    def residual(prefix: str, kind: str, inputs: tuple[str, ...], output: str) -> PyTree:
        return {
            "norm": {"scale": tensors[f"{prefix}.layer_norm.weight"]},
            **{"input": matrix(f"{prefix}.{kind}", *inputs), "output": matrix(f"{prefix}.{kind}", output)},
        }

    def side(name: str, layers: int, blocks: Mapping[str, tuple[str, tuple[str, ...], str]]) -> PyTree:
        stack: dict[str, PyTree] = {"norm": {"scale": tensors[f"{name}.final_layer_norm.weight"]}}
        for layer in range(layers):
            stack[f"layer_{layer}"] = {
                ours: residual(f"{name}.block.{layer}.layer.{index}", *theirs)
                for index, (ours, theirs) in enumerate(blocks.items())
            }
        scores = tensors[f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        return {"stack": stack, "positions": {"scores": {"table": scores * config.heads**-0.5}}}

    own = {"self_attention": ("SelfAttention", ("q", "k", "v"), "o")}
    source = {"source_attention": ("EncDecAttention", ("q",), "o")}
    dense = {"feed_forward": ("DenseReluDense", ("wi",) if config.feed_forward == "relu" else ("wi_0", "wi_1"), "wo")}
    params = {
        "target_embedding": {"table": tensors["shared.weight"][:vocabulary_size] * config.width**-0.5},
        "encoder": side("encoder", config.encoder_layers, {**own, **dense}),
        "decoder": side("decoder", config.decoder_layers, {**own, **source, **dense}),
    }
    for layer in range(config.decoder_layers):
        params["decoder"][f"source_{layer}"] = matrix(f"decoder.block.{layer}.layer.1.EncDecAttention", "k", "v")
    output = tensors.get("lm_head.weight", tensors["shared.weight"])
    if not config.tie_embeddings:
        params["output_embedding"] = {"table": output[:vocabulary_size]}
    elif not np.array_equal(output, tensors["shared.weight"]):
        raise UserError("The published config.json ties lm_head.weight to shared.weight, but the two differ.")
    return params
