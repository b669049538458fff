"""The likelihood of a CTC model (Graves et al. 2006): that of all frame labellings that spell the target."""

from dataclasses import dataclass

from jaxtyping import Array, Int, Key

from seqlab.contracts.batch import Batch
from seqlab.contracts.loss import LossContext, LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.losses.configs import CTCConfig
from seqlab.losses.likelihood import encode
from seqlab.models.layers.ctc import ctc_loss, fits


@dataclass(frozen=True)
class CTC(SurrogateLoss):
    config: CTCConfig
    context: LossContext

    def surrogate(
        self, model: Model, state: LossState, batch: Batch, keys: Key[Array, " B"], step: Int[Array, ""], drawn: None
    ) -> Surrogate:
        """A target with too few frames adds nothing, and is counted as `too_short`."""
        frames, gold = model.ctc_frames(encode(model, batch, keys)), batch.gold
        assert frames is not None
        total = Mean.of(ctc_loss(frames, gold), batch.real).total
        loss = Mean(total, gold.lengths.sum().astype(total.dtype))
        return Surrogate(*loss, {"loss": loss, "too_short": Mean.of(~fits(frames, gold), batch.real)})
