"""Cross-entropy with teacher forcing and label smoothing (Szegedy et al. 2016), averaged over target tokens."""

from dataclasses import dataclass

from jaxtyping import Array, Int, Key

from seqlab.contracts.batch import PAD, Batch
from seqlab.contracts.loss import LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.losses.configs import XentConfig
from seqlab.losses.likelihood import decoder_keys, encode, smoothed_nll, token_log_probs, total_penalty


@dataclass(frozen=True)
class CrossEntropy(SurrogateLoss):
    config: XentConfig

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: None
    ) -> Surrogate:
        target = batch.target[:, None]
        prediction = model.predict(encode(model, batch, keys), target, decoder_keys(keys, 1))
        losses = smoothed_nll(prediction.scores, target, self.config.label_smoothing)
        total = losses.sum() + total_penalty(prediction, batch.real)
        # Unsmoothed, so that its exponential is the perplexity.
        nll = Mean.of(-token_log_probs(prediction.scores, target), target != PAD)
        return Surrogate(total, nll.size, {"loss": Mean(total, nll.size), "nll": nll})
