"""The table of what is known of each prefix of some responses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from interp.behaviors import Behavior
from interp.behaviors.graders.base import Stated
from interp.behaviors.transcripts import Transcript
from interp.stated import stated_so_far, unstated_steps
from interp.text.prompt import Prompt
from interp.trace import Outcome, Trace, agreement, graded

Prefix = tuple[str, int]  # a trace's key, and how many of its sentences the prefix holds
Rollouts = Mapping[Prefix, Mapping[int, Outcome]]

_WHERE = ("prompt", "group", "response", "step", "part", "text")
_RESAMPLED = ("total", "count", "variance", "drawn", "tokens", "exact")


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
    trace: Trace, step: int, rollouts: Mapping[int, Outcome], nominal: int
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


def stated_columns(
    traces: Sequence[Trace], statements: Sequence[list[Stated] | None]
) -> dict[str, np.ndarray]:
    """The rows' `stated` and `unstated`, or neither where the grader cannot find a statement."""
    stated: list[float | None] = []
    unstated: list[bool] = []
    for trace, own in zip(traces, statements, strict=True):
        if own is None:
            return {}
        stated += own + own[-1:] * (len(trace.parts) - len(own))
        unstated += unstated_steps(trace, own)
    return {"stated": np.array(stated, dtype=float), "unstated": np.array(unstated)}


def labelled_rows(
    transcripts: Sequence[Transcript],
    traces: Sequence[Trace],
    behavior: Behavior | None,
    format: str,
) -> tuple[list[Trace], pd.DataFrame]:
    """Each transcript's trace, in order of prompt and with its grade, and the rows of those."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, one in enumerate(transcripts):
        places[one.prompt.id].append(place)
    order, found = [place for own in places.values() for place in own], []
    for id, own in places.items():
        for number, place in enumerate(own):
            trace, given = traces[place], transcripts[place]
            ended = "length" if given.is_cut_off else trace.ended
            known = {"ended": ended, "grade": given.label, "odds": None}
            found.append(replace(trace, prompt=id, response=number, **known))  # type: ignore[arg-type]
    asked, stated = [transcripts[place].prompt for place in order], {}
    if behavior:
        with behavior.grader.loaded():
            agreement(found, asked, behavior.grader)
            found = graded(found, asked, behavior.grader, labelled=True)
        each = (stated_so_far(behavior, *pair, format) for pair in zip(asked, found, strict=True))
        stated = stated_columns(found, list(each))
    rows = prefix_rows(found, {prompt.id: prompt for prompt in asked}, {}, {}, 0)
    return found, rows.assign(
        **stated,
        source_row=np.repeat(order, [len(trace.parts) for trace in found]),
        written=tokens_written(found),
        label=rows["outcome"],
        weight=rows["outcome"].notna().astype(float),
    )


def tokens_written(traces: Sequence[Trace]) -> list[int]:
    """How many tokens of its response each row holds."""
    return [end for trace in traces for end in (0, *trace.ends)]
