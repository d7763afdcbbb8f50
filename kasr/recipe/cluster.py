"""This process's position among the workers of a run, which the environment variable `TF_CONFIG` gives."""

import json
import os
import re
from dataclasses import dataclass

from kasr.errors import UsageError

_EXAMPLE = '{"cluster": {"worker": ["first:2222", "second:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """The workers' `addresses` in replica order, so with the chief's first, and this process's `index` in them."""

    addresses: tuple[str, ...] = ("",)
    index: int = 0

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def is_chief(self) -> bool:
        return self.index == 0


def current() -> Cluster:
    """Parses `TF_CONFIG`. If it is unset, the cluster has one worker."""

    def invalid(cause: str) -> UsageError:
        return UsageError(f"TF_CONFIG: {cause}. Unset it to train on one machine, or write it like {_EXAMPLE}")

    try:
        config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
    except ValueError as error:
        raise invalid(f"it is not JSON ({error})") from error
    if config == {}:
        return Cluster()
    jobs, task = (config.get(key) if isinstance(config, dict) else None for key in ("cluster", "task"))
    if not isinstance(jobs, dict) or not isinstance(task, dict):
        raise invalid("it needs a cluster and a task")
    if others := sorted(jobs.keys() - {"chief", "worker"}):
        raise invalid(f"kasr does not use {' or '.join(others)} tasks")
    chiefs, workers = jobs.get("chief", []), jobs.get("worker", [])
    if not isinstance(chiefs, list) or not isinstance(workers, list) or len(chiefs) > 1:
        raise invalid("worker must be a list, and chief a list of one")
    addresses = (*chiefs, *workers)
    for address in addresses:
        if not isinstance(address, str) or not re.fullmatch(r"\S+:\d{1,5}", address):
            raise invalid(f"{json.dumps(address)} is not HOST:PORT")
        if addresses.count(address) > 1:
            raise invalid(f"{address} is listed twice")
    kind, index = task.get("type"), task.get("index")
    if kind not in ("chief", "worker") or type(index) is not int or not 0 <= index < len(jobs.get(kind, [])):
        raise invalid(f"the cluster has no {kind} with the index {json.dumps(index)}")
    return Cluster(addresses, len(chiefs) + index if kind == "worker" else index)
