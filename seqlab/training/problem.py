"""What the training loop needs of a task's data, whether its outputs are text or signals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from seqlab.config import published, saved
from seqlab.config.schema import Config
from seqlab.contracts.model import Architecture
from seqlab.contracts.task import Task
from seqlab.data.batching import Items
from seqlab.decoding.rules import Rule
from seqlab.decoding.search import Member
from seqlab.errors import UserError
from seqlab.metrics.scoring import needs


class Fingerprints(NamedTuple):
    """Other data would change them, and another place or machine would not."""

    training: str
    validation: str


class Problem(Protocol):
    """One task's data, ready to train on."""

    config: Config
    unit: str  # what its items are called

    @property
    def interface(self) -> Any:
        """What a model is built for."""

    @property
    def validation(self) -> Any: ...

    def items(self, module: Architecture) -> Items: ...

    def loss_context(self) -> Any: ...

    def validate(self, member: Member) -> dict[str, Any]: ...


class Problems(Protocol):
    """All of a run's data. It is made from (task, config, origin), which reads and checks all input."""

    def parts(self) -> dict[str, tuple[Problem, int]]:
        """Each with its updates in a round. A task that stands alone has no name."""

    def summarise(self, scores: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        """From those of each part."""

    def fingerprints(self) -> Fingerprints: ...

    def save(self, workdir: Path) -> None: ...


class Alone:
    """Makes `Problems` of one `Problem`."""

    def parts(self: Any) -> dict[str, tuple[Problem, int]]:
        return {"": (self, 1)}

    def summarise(self, scores: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
        return scores[""]


def origin(config: Config, workdir: Path) -> Path | None:
    """The run whose vocabulary or signal this one has to keep."""
    if saved.is_run(workdir):
        return workdir
    parent = config.choices.init_from
    return Path(parent) if parent and not published.is_published(parent) else None


def check_metrics(config: Config, task: Task) -> None:
    needed, listed = needs(config.choices.metric, config.score), ",".join(config.choices.metric)
    if needed - {"text": {"texts", "log_probs"}, "signal": {"likelihoods"}, "mix": {"parts"}}[task.output]:
        usual = ",".join(task.defaults.get("metric", ("bleu",)))
        raise UserError(f"--metric={listed} does not suit --task={config.choices.task}. Its own is {usual}.")
    if "texts" in needed and not task.conditional:
        raise UserError(f"--metric={listed} scores outputs, and --task={config.choices.task} has no input for them.")
    if "log_probs" in needed and not config.loss.decoding_rule().probabilistic:
        raise UserError(f"--metric={listed} needs probabilities, and --loss={config.choices.loss} trains raw scores.")


def rule_at(config: Config, step: int) -> Rule:
    """Until the loss has made an update, the weights are the parent's, and its rule would not suit them."""
    return config.loss.decoding_rule() if step else Rule()
