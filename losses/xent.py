"""Cross-entropy with teacher forcing and label smoothing (Szegedy et al. 2016), averaged over target tokens.

R-Drop (Liang et al. 2021) makes two passes with different dropout, p and q. The loss is then half the paper's, to keep
its scale: the mean of the two cross-entropies + α/4 · (KL(p‖q) + KL(q‖p)).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.keys import branch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.losses.configs import XentConfig
from seqlab.losses.enumeration import plain_cross_entropy
from seqlab.losses.likelihood import cross_entropy, divergence, predict


@dataclass(frozen=True)
class CrossEntropy(SurrogateLoss):
    config: XentConfig
    context: LossContext

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: None
    ) -> Surrogate:
        target, smoothing = batch.target[:, None], self.config.label_smoothing
        if not self.config.r_drop:
            return cross_entropy(predict(model, batch, target, keys), batch, smoothing)
        both = jax.vmap(lambda keys: predict(model, batch, target, keys), 1)(branch(keys, "two passes", 2))
        both = both._replace(scores=both.scores[:, :, 0].swapaxes(0, 1), penalty=jnp.mean(both.penalty, axis=0))
        total, weight, statistics = cross_entropy(both, batch, smoothing)
        disagreement = Mean.of(divergence(both.scores, both.scores[:, ::-1]).mean(axis=1), batch.target != PAD)
        total += self.config.r_drop / 2 * disagreement.total
        return Surrogate(total, weight, {**statistics, "loss": Mean(total, weight), "kl": disagreement})

    def exact_objective(self, model: Model, state: LossState, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        return plain_cross_entropy(model, batch, batch.target[:, None], self.config.label_smoothing).sum()
