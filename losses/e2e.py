"""End-to-end backpropagation (Ranzato et al. 2016): cross-entropy on the gold tokens, from soft inputs.

In place of the gold token the model may read Σ p_j · embed(j) over its k likeliest, with p renormalised. The gradient
flows through p. Soft inputs are phased in by the coins and schedules of scheduled sampling.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model, State
from seqlab.losses.configs import EndToEndConfig
from seqlab.losses.likelihood import cross_entropy, decoder_keys, encode
from seqlab.losses.schedules import gold_coins, gold_probability


@dataclass(frozen=True)
class EndToEnd(SurrogateLoss):
    config: EndToEndConfig
    context: LossContext

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: None
    ) -> Surrogate:
        gold, length = batch.target[:, None], batch.target.shape[1]
        memory, dropout = encode(model, batch, keys), decoder_keys(keys, 1)

        def advance(carry: tuple[State, Array], column: tuple[Array, ...]) -> tuple[tuple[State, Array], tuple]:
            (inner, embedding), (gold_embedding, coin) = carry, column
            prediction, inner = model.step(memory, inner, embedding, dropout)
            following = jnp.where(coin[..., None], gold_embedding, self._blend(model, prediction.scores))
            return (inner, following), (embedding, prediction.scores)

        start = model.init_state(memory, 1, length), model.embed(jnp.full_like(gold[..., 0], PAD))
        columns = [jnp.moveaxis(x, 2, 0) for x in (model.embed(gold), gold_coins(self.config, keys, step, length))]
        inputs, scores = (jnp.moveaxis(x, 0, 2) for x in jax.lax.scan(advance, start, tuple(columns))[1])
        # The parallel pass is here for the model's penalty. If it has none, the compiler drops the pass.
        prediction = model.teacher_force(memory, inputs, gold != PAD, dropout)._replace(scores=scores)
        result = cross_entropy(prediction, batch, self.config.label_smoothing)
        result.statistics["gold_probability"] = Mean.of(gold_probability(self.config, step), batch.real)
        return result

    def _blend(self, model: Model, scores: Float[Array, "B 1 V"]) -> Float[Array, "B 1 D"]:
        best, tokens = jax.lax.top_k(scores, min(self.config.top_k, scores.shape[-1]))
        embeddings = model.embed(tokens)
        return (jax.nn.softmax(best)[..., None].astype(embeddings.dtype) * embeddings).sum(axis=-2)
