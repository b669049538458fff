"""Training in several processes. All run the same loop on their own rows; the first alone validates and writes.

With one process, every function here is trivial.
"""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from seqlab.config.commands import TrainArguments
from seqlab.errors import UserError


def cluster(arguments: TrainArguments, environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for one process. With none, JAX finds them itself."""
    coordinator, count, index = arguments.coordinator, arguments.hosts, arguments.host
    if coordinator in ("", "auto"):
        if index or count > 1 or (count and coordinator):
            raise UserError("--hosts and --host need --coordinator=HOST:PORT, the address of host 0.")
        under_srun = environment.get("SLURM_STEP_NUM_TASKS", "1") != "1"
        on_a_pod = "," in environment.get("TPU_WORKER_HOSTNAMES", "")
        return {} if coordinator or (not count and (under_srun or on_a_pod)) else None
    name, _, port = coordinator.rpartition(":")
    if not name or not port.isdecimal() or count < 2 or index >= count:
        raise UserError("Several hosts need --coordinator=HOST:PORT, --hosts=N, and each its own --host from 0 to N-1.")
    # JAX listens on every interface unless it is told otherwise.
    private = {"coordinator_bind_address": coordinator} if name in ("localhost", "127.0.0.1", "[::1]") else {}
    return {"coordinator_address": coordinator, "num_processes": count, "process_id": index, **private}


def join(arguments: TrainArguments) -> None:
    """Before JAX first computes."""
    found = cluster(arguments, os.environ)
    if found is not None and not jax.distributed.is_initialized():
        try:
            jax.distributed.initialize(**found)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"Cannot join the other hosts: {error}") from error


def share() -> tuple[int, int]:
    """This host's number, and how many there are."""
    return jax.process_index(), jax.process_count()


def leads() -> bool:
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's `value`, which is JSON. It waits for all of them."""
    if jax.process_count() == 1:
        return [value]
    own = np.frombuffer(json.dumps(value).encode(), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(own))).max()
    padded = np.pad(own, (0, (1 << int(longest).bit_length()) - len(own)), constant_values=ord(" "))
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def together(action: Callable[[], Any], leader_only: bool = False) -> Any:
    """The first host's result, which is JSON. A mistake on any host stops all, so that none is left waiting."""
    if jax.process_count() == 1:
        return action()
    try:
        outcome = {"result": action() if leads() or not leader_only else None}
    except (UserError, OSError) as error:
        outcome = {"error": f"On host {jax.process_index()}: {error}"}
    outcomes = gather(outcome)
    for failed in (one for one in outcomes if "error" in one):
        raise UserError(failed["error"])
    return outcomes[0]["result"]


def from_leader(tree: PyTree) -> PyTree:
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(jax.device_get(tree))
