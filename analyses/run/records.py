"""The kinds of samples that a run holds, each in a folder of shards."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from interp.store.digests import digest
from interp.trace import Outcome, Trace

UNSTEERED = digest({"method": "unsteered", "direction": None, "setting": ""})  # that arm's key


@dataclass(frozen=True, kw_only=True)
class Rollout(Outcome):
    prompt: str
    trace: str  # the key of the trace whose prefix it continues
    step: int
    number: int


@dataclass(frozen=True, kw_only=True)
class Steered(Trace):
    arm: str  # the key of its policy
    origin: dict[str, Any] | None = None  # of a branch: see `Continuation.origin`


class Forced(NamedTuple):
    trace: str  # its key
    odds: list[float | None]  # by step


Sample = Trace | Rollout
KINDS: dict[str, type[Sample]] = {"traces": Trace, "rollouts": Rollout, "steered": Steered}


def identity(sample: Sample) -> tuple[str | int, ...]:
    """Work that was stopped while it saved may be done twice, and must count once."""
    if isinstance(sample, Rollout):
        return sample.trace, sample.step, sample.number
    return sample.arm if isinstance(sample, Steered) else "", sample.prompt, sample.response


def as_record(sample: Sample) -> dict[str, Any]:
    return {
        name: value
        for name, value in asdict(sample).items()
        if name != "pending" and (value is not None or name in ("answer", "answer_start"))
    }
