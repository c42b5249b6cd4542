"""Which prefixes of a response are resampled."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from analyses.settings import Settings
from interp.stats.streams import stream
from interp.trace import Trace

_MOST_TRAJECTORIES = 4


def inner_steps(trace: Trace) -> range:
    """The prefixes that hold some of the response and leave some of it to be written."""
    return range(1, len(trace.ends))


def choose_cuts(traces: Sequence[Trace], settings: Settings) -> dict[str, list[int]]:
    """The steps to resample, by trace. The first few get more, to be read as trajectories."""
    found, trajectories = {}, min(_MOST_TRAJECTORIES, len(traces) // 4)
    for place, trace in enumerate(traces):
        steps = _spread(trace, settings.seed)
        chosen = steps if settings.cuts == "all" else steps[: settings.cuts]
        if place < trajectories:
            # A sentence's effect takes a cut on either side of it.
            pairs = dict.fromkeys(side for step in steps for side in (step, step - 1) if side)
            most = None if settings.trajectory_cuts == "all" else settings.trajectory_cuts
            chosen = [*{*chosen, *islice(pairs, most)}]
        # A prompt's responses share the rollouts from the bare prompt.
        found[trace.key] = [0] * (trace.response == 0) + sorted(chosen)
    return found


def _spread(trace: Trace, seed: int) -> list[int]:
    """The steps at random, one from each part in turn, so that more cuts only add to fewer."""
    parts, seen, turn = trace.parts, Counter[str](), {}
    for step in sorted(inner_steps(trace), key=lambda step: stream(seed, "cut", trace.key, step)):
        turn[step] = seen[parts[step]], parts[step] == "answer"
        seen[parts[step]] += 1
    return sorted(turn, key=turn.__getitem__)
