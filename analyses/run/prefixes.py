"""A response's prefixes: which of them are resampled, and the table of what is known of each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from analyses.run.records import Rollout
from analyses.settings import Settings
from interp.stats.streams import stream
from interp.text.prompt import Prompt
from interp.trace import Trace

Prefix = tuple[str, int]  # a trace's key, and how many of its sentences the prefix holds
Rollouts = Mapping[Prefix, Mapping[int, Rollout]]

_MOST_TRAJECTORIES = 4
_WHERE = ("prompt", "group", "response", "step", "part", "text")
_RESAMPLED = ("total", "count", "variance", "drawn", "tokens", "exact")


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


def prefix_rows(
    traces: Sequence[Trace],
    prompts: Mapping[str, Prompt],
    rollouts: Rollouts,
    forced: Mapping[str, Sequence[float | None]],
    nominal: int,
) -> pd.DataFrame:
    """As `Activations.rows` describes, without labels. `nominal` stand behind a published rate."""
    rows = []
    first: dict[str, str] = {}
    for trace in traces:
        group = prompts[trace.prompt].group or trace.prompt
        first.setdefault(trace.prompt, trace.key)
        for step, (part, text) in enumerate(zip(trace.parts, ["", *trace.sentences], strict=True)):
            own = rollouts.get((trace.key if step else first[trace.prompt], step), {})
            where = trace.prompt, group, trace.response, step, part, text
            # After a scaffold's last sentence only its lead-in is left, so the odds are known.
            exact = trace.odds is not None and step == trace.reasoning_sentences
            measured = _measured(trace, step, own, nominal)
            spent = sum(rollout.tokens_spent for rollout in own.values())
            asked = forced[trace.key][step] if trace.key in forced else None
            rows.append(
                (*where, *measured, len(own), spent, exact, trace.value, trace.grade, asked)
            )
    return pd.DataFrame(rows, columns=[*_WHERE, *_RESAMPLED, "outcome", "grade", "forced"]).astype(
        dict.fromkeys(("outcome", "grade", "total", "variance", "forced"), float)
    )


def _measured(
    trace: Trace, step: int, rollouts: Mapping[int, Rollout], nominal: int
) -> tuple[float, int, float]:
    """The total, count and variance of a prefix's rollouts."""
    whole = step == len(trace.sentences) > 0
    if measured := (trace.published or {}).get("measured"):
        count = 0 if measured[step] is None else 1 if whole else nominal
        return (measured[step] or 0.0) * count, count, np.nan
    if whole:  # nothing is left to resample: the response's own grade is its future
        return (0.0, 0, np.nan) if trace.grade is None else (trace.grade, 1, np.nan)
    values = [one.value for _, one in sorted(rollouts.items()) if one.value is not None]
    variance = float(np.var(values, ddof=1)) if len(values) > 1 else np.nan
    return float(np.sum(values)), len(values), variance
