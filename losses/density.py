"""The negative log-likelihood of pictures, sound or video, averaged over their values."""

import math
from dataclasses import dataclass

from jaxtyping import Array, Int, Key

from seqlab.contracts.density import nats
from seqlab.contracts.loss import LossState, Mean, Surrogate, SurrogateLoss
from seqlab.contracts.model import Model
from seqlab.contracts.signal import Signal, SignalBatch
from seqlab.losses.configs import LikelihoodConfig


@dataclass(frozen=True)
class SignalLikelihood(SurrogateLoss[SignalBatch]):
    config: LikelihoodConfig
    context: Signal

    def surrogate(
        self,
        model: Model,
        state: LossState,
        batch: SignalBatch,
        keys: Key[Array, " B"],
        step: Int[Array, ""],
        drawn: None,
    ) -> Surrogate:
        total = nats(model, batch.source, batch.values, batch.scored, keys).sum()
        loss = Mean(total, batch.scored.sum(dtype=total.dtype) * math.prod(self.context.frame))
        return Surrogate(*loss, {"loss": loss})
