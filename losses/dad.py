"""Data as demonstrator, as Ranzato et al. 2016 apply it: scheduled sampling that feeds the likeliest token."""

from jaxtyping import Array, Key

from seqlab.decoding.sampling import Chooser, likeliest
from seqlab.losses.scheduled_sampling import ScheduledSampling


class DataAsDemonstrator(ScheduledSampling):
    def chooser(self, keys: Key[Array, " B"], length: int) -> Chooser:
        return likeliest
