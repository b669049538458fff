"""Each objective's flags and defaults. Kept apart from the estimators so that `--help` need not import JAX."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from seqlab.config.options import Settings, option
from seqlab.config.schema import Config, LossConfig
from seqlab.errors import UserError


@dataclass(frozen=True)
class SmoothedConfig(LossConfig):
    """Of a loss that has a cross-entropy in it."""

    label_smoothing: float = option(0.1, "The share of each target spread over all tokens.", at_least=0, below=1)


@dataclass(frozen=True)
class XentConfig(SmoothedConfig):
    estimator: ClassVar[str] = "seqlab.losses.xent:CrossEntropy"

    r_drop: float = option(0.0, "R-Drop's α: makes two passes with different dropout agree. 5 is usual.", at_least=0)

    def unused(self) -> tuple[str, ...]:
        return ("reward",)

    def check(self, config: Config) -> None:
        if self.r_drop and not config.model.dropout:
            raise UserError("--loss.r_drop compares two dropout masks, so it needs --model.dropout above 0.")


_DECAYING = ("linear", "exponential", "inverse_sigmoid")


@dataclass(frozen=True)
class GoldScheduleConfig(SmoothedConfig):
    """Of a loss that feeds the gold token with a probability that falls as training goes on."""

    schedule: Literal["linear", "exponential", "inverse_sigmoid", "constant"] = option(
        "inverse_sigmoid", "How the probability of the gold token falls."
    )
    min_gold: float = option(0.75, "The probability that it falls to, or stays at.", at_least=0, at_most=1)
    decay_steps: int = option(1, "Updates until it gets there.", at_least=1, only_if={"schedule": _DECAYING})
    k: float = option(
        0.0,
        "The k of k^i or k / (k + exp(i / k)), in place of --loss.decay_steps.",
        at_least=0,
        only_if={"schedule": _DECAYING[1:]},
    )

    @classmethod
    def timetable(cls, steps: int, warm: bool) -> Settings:
        return {"loss.decay_steps": steps}

    def unused(self) -> tuple[str, ...]:
        return ("loss.decay_steps",) if self.k else ()

    def check(self, config: Config) -> None:
        if self.schedule == "exponential" and self.k >= 1:
            raise UserError("--loss.k must be below 1 for the exponential schedule to fall.")
        if self.schedule == "inverse_sigmoid" and 0 < self.k < 1:
            raise UserError("--loss.k must be at least 1 for the inverse sigmoid.")


@dataclass(frozen=True)
class ScheduledSamplingConfig(GoldScheduleConfig):
    estimator: ClassVar[str] = "seqlab.losses.scheduled_sampling:ScheduledSampling"

    passes: Literal["exact", "two"] = option("exact", "exact samples step by step; two predicts from gold history.")


@dataclass(frozen=True)
class DadConfig(ScheduledSamplingConfig):
    estimator: ClassVar[str] = "seqlab.losses.dad:DataAsDemonstrator"


@dataclass(frozen=True)
class EndToEndConfig(GoldScheduleConfig):
    estimator: ClassVar[str] = "seqlab.losses.e2e:EndToEnd"

    top_k: int = option(5, "How many of the likeliest tokens are blended into an input.", at_least=1)

    def unused(self) -> tuple[str, ...]:
        return ("reward", *super().unused())


@dataclass(frozen=True)
class SamplingConfig(SmoothedConfig):
    """Of a loss that scores whole outputs of the model by their reward."""

    samples: int = option(8, "Outputs per source.", at_least=1, at_most=1024)
    temperature: float = option(0.7, "The policy is softmax(scores / temperature), in sampling and scoring.", above=0)
    dropout: bool = option(False, "Keep dropout on, with the same masks in sampling and scoring.")
    length_ratio: float = option(1.25, "An output is cut at this multiple of its reference's length.", at_least=1)
    xent_weight: float = option(0.0, "Adds this multiple of the target's summed cross-entropy.", at_least=0)

    @classmethod
    def defaults(cls, scratch: Settings, warm: bool) -> Settings:
        fewer_sources = {"train.batch_tokens": max(1, scratch["train.batch_tokens"] // 4)}
        return fewer_sources | (cls.fine_tuning(scratch, rate_share=0.05) if warm else {})

    def unused(self) -> tuple[str, ...]:
        return ("model.dropout",) * (not self.dropout) + ("loss.label_smoothing",) * (not self.xent_weight)


@dataclass(frozen=True)
class ReinforceConfig(SamplingConfig):
    estimator: ClassVar[str] = "seqlab.losses.reinforce:Reinforce"

    baseline: Literal["leave_one_out", "learned", "self_critical", "none"] = option(
        "leave_one_out", "What a reward is measured against: the other samples, a regressor or the greedy output."
    )
    entropy_bonus: float = option(0.0, "Reward per nat of the entropy of whole outputs.", at_least=0)
    kl_penalty: float = option(0.0, "Cost per nat of KL divergence from the starting model.", at_least=0)

    def check(self, config: Config) -> None:
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise UserError("--loss.baseline=leave_one_out needs --loss.samples of 2 or more. Try learned.")
        if self.kl_penalty and not config.choices.init_from:
            raise UserError("--loss.kl_penalty needs --init_from: random weights are nothing to stay close to.")


@dataclass(frozen=True)
class MixerConfig(ReinforceConfig):
    estimator: ClassVar[str] = "seqlab.losses.mixer:Mixer"

    xent_steps: int = option(0, "Updates of cross-entropy alone, before the first stage.", at_least=0)
    anneal_steps: int = option(1, "Updates over which the gold prefix then shrinks to nothing.", at_least=1)
    horizon: int = option(0, "T; 0 takes the length that 95% of the targets fit in.", at_least=0)
    delta: int = option(0, "Δ, the tokens by which each stage shortens the prefix; 0 takes T / 8.", at_least=0)
    rate_share: float = option(1.0, "Multiplies the learning rate from the first stage on.", above=0)

    @classmethod
    def defaults(cls, scratch: Settings, warm: bool) -> Settings:
        if warm:
            return {**super().defaults(scratch, warm), "loss.baseline": "learned"}
        return {"loss.baseline": "learned", "loss.samples": 1, "loss.dropout": True, "loss.rate_share": 0.05}

    @classmethod
    def timetable(cls, steps: int, warm: bool) -> Settings:
        xent_steps = 0 if warm else steps * 3 // 4
        return {"loss.xent_steps": xent_steps, "loss.anneal_steps": max(1, (steps - xent_steps) * 3 // 4)}

    def unused(self) -> tuple[str, ...]:
        return () if self.dropout else ("model.dropout",)


@dataclass(frozen=True)
class RiskConfig(SamplingConfig):
    estimator: ClassVar[str] = "seqlab.losses.risk:MinimumRisk"

    candidates: Literal["sample", "beam"] = option("sample", "Where the --loss.samples outputs come from.")
    alpha: float = option(0.005, "Sharpness: candidates weigh in proportion to p^α.", above=0)

    def check(self, config: Config) -> None:
        if self.samples < 2:
            raise UserError("--loss=risk weighs candidates against each other, so it needs --loss.samples above 1.")
        if self.candidates == "beam" and self.dropout:
            raise UserError("--loss.dropout needs --loss.candidates=sample: a beam's hypotheses change slots.")


@dataclass(frozen=True)
class RamlConfig(SmoothedConfig):
    estimator: ClassVar[str] = "seqlab.losses.raml:RewardAugmented"

    sampler: Literal["hamming", "edit", "importance"] = option(
        "hamming", "Substitutions; insertions and deletions too; or substitutions reweighted for --reward."
    )
    temperature: float = option(0.7, "τ. Higher makes more edits.", above=0)
    scaling: Literal["published", "plain"] = option(
        "published", "An edit costs (1 + ln V) / τ, as published temperatures assume, or a plain 1 / τ."
    )
    samples: int = option(4, "Proposals per target.", at_least=2, at_most=1024, only_if={"sampler": ("importance",)})
    insertions: float = option(
        0.5, "The most insertions per target token; 2 cuts nothing off.", above=0, only_if={"sampler": ("edit",)}
    )


@dataclass(frozen=True)
class BsoConfig(LossConfig):
    estimator: ClassVar[str] = "seqlab.losses.bso:BeamSearchOptimisation"
    rule: ClassVar[str] = "seqlab.decoding.rules:RawScoreRule"

    beam_size: int = option(6, "The training beam's final size. Decode with one less.", at_least=2, at_most=64)
    grow_every: int = option(0, "The beam starts at 2 and gains a slot this often; 0 starts it full.", at_least=0)
    cost: Literal["bleu", "one"] = option("bleu", "Δ of a violation: 1 − BLEU between the two segments, or 1.")
    constrained: bool = option(True, "Search under --decode.constraint in training too.")

    @classmethod
    def defaults(cls, scratch: Settings, warm: bool) -> Settings:
        # The scores must learn a new meaning, that of a whole prefix, so the rate is high. Greedy search would not
        # show whether they have.
        return {**(cls.fine_tuning(scratch, rate_share=1.0) if warm else {}), "train.validate_with": "decode"}

    @classmethod
    def timetable(cls, steps: int, warm: bool) -> Settings:
        return {"loss.grow_every": max(1, steps // 20)}

    def unused(self) -> tuple[str, ...]:
        return ("reward", "decode.length_penalty", "decode.coverage_penalty")

    def check(self, config: Config) -> None:
        if config.decode.method not in ("beam", "greedy"):
            raise UserError(
                f"--decode.method={config.decode.method} needs probabilities; --loss=bso trains raw scores."
            )


@dataclass(frozen=True)
class TrainableGreedyConfig(LossConfig):
    estimator: ClassVar[str] = "seqlab.losses.trainable_greedy:TrainableGreedy"
    rule: ClassVar[str] = "seqlab.decoding.rules:ActorRule"

    actor_units: int = option(32, "Hidden units of the actor.", at_least=1)
    critic_units: int = option(64, "Hidden units of the critic.", at_least=1)
    actor_rate: float = option(1e-4, "The actor's RMSProp rate.", above=0)
    critic_rate: float = option(2e-3, "The critic's RMSProp rate.", above=0)
    critic_steps: int = option(10, "Critic updates per actor update.", at_least=1)
    samples: int = option(4, "Noisy greedy rollouts per source.", at_least=1, at_most=1024)
    noise: float = option(0.3, "σ₀: the noise at step t has deviation σ₀ / t.", at_least=0)
    trust: float = option(0.1, "τ: a rollout weighs exp(−(critic's error)² / τ) in the actor's gradient.", above=0)
    length_ratio: float = option(1.25, "A rollout is cut at this multiple of its reference's length.", at_least=1)

    @classmethod
    def defaults(cls, scratch: Settings, warm: bool) -> Settings:
        return SamplingConfig.defaults(scratch, warm)

    def unused(self) -> tuple[str, ...]:
        optimiser = ("optimizer", "learning_rate", "warmup_steps", "schedule", "weight_decay", "clip_norm", "average")
        return ("model.dropout", *(f"train.{name}" for name in optimiser))

    def check(self, config: Config) -> None:
        if not config.choices.init_from:
            raise UserError("--loss=trainable_greedy never changes the model, so it needs a trained one: --init_from.")


@dataclass(frozen=True)
class HardAttentionConfig(SmoothedConfig):
    estimator: ClassVar[str] = "seqlab.losses.hard_attention:HardAttention"
    rule: ClassVar[str] = "seqlab.decoding.rules:HardAttentionRule"
    needs: ClassVar[tuple[str, ...]] = ("hard attention",)

    reinforce_weight: float = option(0.1, "λ, of the gradient through the choice of regions. 1 is unbiased.", above=0)
    entropy_bonus: float = option(0.002, "η, which rewards spreading the attention.", at_least=0)
    soft_share: float = option(0.5, "The share of examples that get the expected context.", at_least=0, below=1)

    def unused(self) -> tuple[str, ...]:
        return ("reward",)


@dataclass(frozen=True)
class CTCConfig(LossConfig):
    accepts: ClassVar[tuple[str, ...]] = ("ctc",)
    estimator: ClassVar[str] = "seqlab.losses.ctc:CTC"

    def unused(self) -> tuple[str, ...]:
        return ("reward",)

    def check(self, config: Config) -> None:
        if config.decode.method == "npad":
            raise UserError("--decode.method=npad adds noise to a decoder, and a CTC model has none.")


@dataclass(frozen=True)
class LikelihoodConfig(LossConfig):
    accepts: ClassVar[tuple[str, ...]] = ("density",)
    estimator: ClassVar[str] = "seqlab.losses.density:SignalLikelihood"

    def check(self, config: Config) -> None:
        if config.decode.method != "sample":
            method = config.decode.method
            raise UserError(f"--loss=likelihood is for pictures, sound and video, and --decode.method={method} is not.")
