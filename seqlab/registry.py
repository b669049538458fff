"""Every component by name. Each is imported only when it is chosen."""

import pkgutil
from typing import Any

from seqlab.errors import UserError, did_you_mean

TASKS = {
    "g2p": "seqlab.data.tasks.g2p:GraphemeToPhoneme",
    "translation": "seqlab.data.tasks.translation:Translation",
}
MODELS = {
    "lstm": "seqlab.models.configs:LSTMConfig",
    "transformer": "seqlab.models.configs:TransformerConfig",
}
LOSSES = {
    "xent": "seqlab.losses.configs:XentConfig",
    "reinforce": "seqlab.losses.configs:ReinforceConfig",
}
REWARDS = {
    "bleu": "seqlab.metrics.rewards.bleu:bleu_reward",
    "edit_distance": "seqlab.metrics.rewards.edits:edit_distance_reward",
}
METRICS = {
    "bleu": "seqlab.metrics.sacre:Bleu",
    "bleu1": "seqlab.metrics.sacre:UnigramBleu",
    "chrf": "seqlab.metrics.sacre:Chrf",
    "wer": "seqlab.metrics.error_rates:WordErrorRate",
    "cer": "seqlab.metrics.error_rates:CharacterErrorRate",
    "per": "seqlab.metrics.error_rates:WordErrorRate",  # phonemes are written as words
    "exact": "seqlab.metrics.error_rates:ExactMatch",
}
TABLES: dict[str, str] = {}

_BY_FLAG = {"task": TASKS, "model": MODELS, "loss": LOSSES, "reward": REWARDS, "metric": METRICS}


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def locate(flag: str, name: str) -> str:
    """The import path behind `--flag=name`, found without importing anything."""
    known = _BY_FLAG[flag]
    if name not in known and not is_import_path(name):
        raise UserError(f"--{flag}={name} is unknown.{did_you_mean(name, known)} The choices: {', '.join(known)}.")
    return known.get(name, name)


def find(flag: str, name: str) -> Any:
    """The component that `--flag=name` chooses."""
    try:
        return pkgutil.resolve_name(locate(flag, name))
    except UserError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"--{flag}={name} cannot be imported: {error}.") from error
