"""Orbax checkpoints. The last two are kept, with the best that each of them names.

Each holds `weights` (all that decoding needs), `state` (the rest of what resuming needs) and `progress`. One atomic
save covers all three, so the record of which step is best can never disagree with what is on disk.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from seqlab.errors import UserError
from seqlab.files import read_json
from seqlab.training.step import TrainState

CHECKPOINT_FOLDER = "checkpoints"


@dataclasses.dataclass
class Progress:
    data_fingerprint: str
    step: int = 0
    loss: float | None = None  # in the latest row of the log
    best_step: int | None = None
    best_score: float | None = None
    validations_since_best: int = 0


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self._workdir, self._folder = workdir, workdir.resolve() / CHECKPOINT_FOLDER

    def steps(self) -> list[int]:
        """Orbax writes under another name and renames, so a numbered folder is complete."""
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdigit())

    def progress(self, step: int) -> Progress:
        return Progress(**read_json(self._folder / str(step) / "progress" / "metadata"))

    def find(self, which: str) -> int:
        """The step of the "best" or "last" checkpoint."""
        if not self.steps():
            raise UserError(f"{self._workdir} has no checkpoint yet.")
        last = self.steps()[-1]
        best = self.progress(last).best_step
        return last if which == "last" or best is None else best

    def save(self, state: TrainState, progress: Progress) -> None:
        weights, rest = _items(jax.device_get(state))
        items = ocp.args.Composite(
            weights=ocp.args.StandardSave(weights),
            state=ocp.args.StandardSave(rest),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        options = ocp.CheckpointManagerOptions(cleanup_tmp_directories=True, enable_async_checkpointing=False)
        with ocp.CheckpointManager(self._folder, options=options) as manager:
            manager.save(progress.step, args=items, force=True)
            recent = self.steps()[-2:]
            for step in set(self.steps()) - {*recent, *(self.progress(step).best_step for step in recent)}:
                manager.delete(step)

    def restore_weights(self, step: int) -> dict[str, PyTree]:
        """The averaged parameters under "params", and the decoding rule's own weights, if any, under "decoding"."""
        return jax.device_put(self._restore(step, "weights", None))

    def restore(self, step: int, like: TrainState) -> TrainState:
        weights, rest = _items(jax.device_get(like))
        weights, rest = self._restore(step, "weights", weights), self._restore(step, "state", rest)
        own = {**rest["loss"], **{name: value for name, value in weights.items() if name != "params"}}
        return jax.device_put(TrainState(jnp.int32(step), rest["params"], weights["params"], rest["optimizer"], own))

    def _restore(self, step: int, item: str, like: PyTree) -> Any:
        path = self._folder / str(step) / item
        try:
            return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(path, args=ocp.args.StandardRestore(like))
        except (OSError, ValueError, KeyError, json.JSONDecodeError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise UserError(f"The checkpoint {path} cannot be read: {cause}") from error


def _items(state: TrainState) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
    own = dict(state.loss)
    weights = {"params": state.average} | ({"decoding": own.pop("decoding")} if "decoding" in own else {})
    return weights, {"params": state.params, "optimizer": state.optimizer, "loss": own}
