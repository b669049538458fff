"""What the training loop needs of a task's data, whether its outputs are text or signals."""

from pathlib import Path
from typing import Any, Protocol

from seqlab.config import published, saved
from seqlab.config.schema import Config
from seqlab.contracts.model import Architecture
from seqlab.contracts.task import Task
from seqlab.data.batching import Items
from seqlab.decoding.rules import Rule
from seqlab.decoding.search import Member
from seqlab.errors import UserError
from seqlab.metrics.scoring import needs


class Problem(Protocol):
    """It is built from (task, config, origin), which reads and checks all input."""

    unit: str  # what its items are called

    @property
    def interface(self) -> Any:
        """What a model is built for."""

    @property
    def validation(self) -> Any: ...

    def items(self, module: Architecture) -> Items: ...

    def fingerprint(self) -> str: ...

    def loss_context(self) -> Any: ...

    def validate(self, member: Member) -> dict[str, Any]: ...

    def save(self, workdir: Path) -> None: ...


def origin(config: Config, workdir: Path) -> Path | None:
    """The run whose vocabulary or signal this one has to keep."""
    if saved.is_run(workdir):
        return workdir
    parent = config.choices.init_from
    return Path(parent) if parent and not published.is_published(parent) else None


def check_metrics(config: Config, task: Task) -> None:
    needed, listed = needs(config.choices.metric, config.score), ",".join(config.choices.metric)
    if needed - {"text": {"texts", "log_probs"}, "signal": {"likelihoods"}}[task.output]:
        usual = ",".join(task.defaults.get("metric", ("bleu",)))
        raise UserError(f"--metric={listed} does not suit --task={config.choices.task}. Its own is {usual}.")
    if "texts" in needed and not task.conditional:
        raise UserError(f"--metric={listed} scores outputs, and --task={config.choices.task} has no input for them.")
    if "log_probs" in needed and not config.loss.decoding_rule().probabilistic:
        raise UserError(f"--metric={listed} needs probabilities, and --loss={config.choices.loss} trains raw scores.")


def rule_at(config: Config, step: int) -> Rule:
    """Until the loss has made an update, the weights are the parent's, and its rule would not suit them."""
    return config.loss.decoding_rule() if step else Rule()
