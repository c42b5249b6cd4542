"""What each Ray worker asks for, and waiting until the cluster has given it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from analyses.settings import Hardware
from interp.errors import ForelensError

_SECONDS_BEFORE_A_NOTE = 20
_MINUTES_OF_PATIENCE = 15  # an autoscaler takes several to start a node


@dataclass(frozen=True)
class Share:
    processors: float
    gpus: float


def share_of_each(hardware: Hardware, is_own_ray: bool, note: Callable[[str], None]) -> Share:
    count, resources = hardware.workers or 1, ray.cluster_resources()
    # Only an autoscaler says what a cluster can grow to, and the older one does not.
    limits = {} if is_own_ray else ray._private.state.state.get_max_resources_from_cluster_config()
    most = max(resources.get("GPU", 0), (limits or {}).get("GPU", 0))
    gpus = hardware.worker_gpus
    if gpus is None and hardware.device:
        gpus = int(hardware.device.startswith("cuda"))
    elif gpus is None:
        gpus = min(1, most)
        if not gpus and limits is None:
            note(
                "The Ray cluster has no GPU at present, so the workers take the CPU. If it starts "
                "GPU nodes on demand, give --worker-gpus 1."
            )
    if gpus * count > most and limits is not None:
        owner = "this machine has" if is_own_ray else "the cluster can have at most"
        raise ForelensError(f"{count} workers need {gpus * count:g} GPUs, and {owner} {most:g}.")
    # Ray gives a worker as many threads as it has whole processors.
    sizes = [size for node in ray.nodes() if (size := node["Resources"].get("CPU"))]
    processors = min([resources.get("CPU", 0) // count, *sizes])
    return Share(min(1, processors) if gpus else processors, gpus)


def wait_for(actors: Sequence[Any], share: Share, note: Callable[[str], None]) -> None:
    """Ray itself would wait for ever, without a word."""
    starting = [actor.__ray_ready__.remote() for actor in actors]

    def shortage(seconds: float) -> str | None:
        _, waiting = ray.wait(starting, num_returns=len(starting), timeout=seconds)
        free = ray.available_resources()
        return (
            f"{len(waiting)} of {len(actors)} workers have not started. Each needs "
            f"{share.gpus:g} GPUs and {share.processors:g} CPUs on one node, and the cluster has "
            f"{free.get('GPU', 0):g} and {free.get('CPU', 0):g} free."
            if waiting
            else None
        )

    if lacking := shortage(_SECONDS_BEFORE_A_NOTE):
        note(f"{lacking} Waiting up to {_MINUTES_OF_PATIENCE} minutes.")
        if lacking := shortage(60 * _MINUTES_OF_PATIENCE):
            for actor in actors:
                ray.kill(actor)
            raise ForelensError(f"{lacking} Ask for fewer with --workers or --worker-gpus.")
