"""Responses as the terminal and the page show them, and the choice of which to show."""

from collections import defaultdict
from typing import Any

import numpy as np

from analyses.report import Report
from analyses.trajectories import trajectory
from interp.errors import ForelensError, unknown
from interp.trace import Trace

View = dict[str, Any]


def _rounded(values: Any) -> list[float | None]:
    return [None if np.isnan(value) else round(float(value), 3) for value in values]


def _view(trace: Trace, split: str) -> View:
    nothing = [None] * len(trace.parts)
    return {
        "prompt": trace.prompt,
        "response": trace.response,
        "split": split,
        "grade": trace.grade,
        "odds": trace.odds,
        "sentences": trace.sentences,
        "reasoning_sentences": trace.reasoning_sentences,
        # Entry 0 of each is the bare prompt.
        **dict.fromkeys(("measured", "low", "high", "predicted"), nothing),
        "jumps": [],
    }


def base_views(report: Report) -> list[View]:
    if not len(report.rows):
        return []
    steps = trajectory(report.rows)
    names = {"measured": "probability", "low": "low", "high": "high", "predicted": "predicted"}
    columns = {name: steps[column].to_numpy(float) for name, column in names.items()}
    jumps, views, start = steps["jump"].to_numpy(), [], 0
    for split, traces in report.traces.items():
        for trace in traces:
            own = slice(start, start + len(trace.parts))
            known = {name: _rounded(values[own]) for name, values in columns.items()}
            views.append(
                _view(trace, split) | known | {"jumps": np.flatnonzero(jumps[own]).tolist()}
            )
            start = own.stop
    return views


def steered_views(report: Report) -> list[View]:
    """The test responses of each reported arm, with FPCG's readings and rejected candidates."""
    by_arm = defaultdict(dict)  # type: ignore[var-annotated]
    for trace in report.run.stored("steered"):
        by_arm[trace.arm][trace.prompt, trace.response] = trace
    count, views = report.run.settings.steer_responses, []
    keys = [(prompt.id, number) for prompt in report.run.prompts("test") for number in range(count)]
    for row in report.data["steering"]:
        for trace in filter(None, map(by_arm[row["arm"]].get, keys)):
            view = _view(trace, "test") | {
                name: row[name] for name in ("arm", "method", "direction", "setting")
            }
            if trace.choices:
                view["predicted"] = [None, *_rounded(choice["reading"] for choice in trace.choices)]
                view["rejected"] = [
                    [[text, round(p, 3)] for text, p in c["rejected"]] for c in trace.choices
                ]
            views.append(view)
    return views


def how_telling(view: View) -> tuple[Any, ...]:
    """A measured change of mind, in a response that the probe was not fitted on."""
    measured, predicted = (
        [value for value in view[name][: view["reasoning_sentences"] + 1] if value is not None]
        for name in ("measured", "predicted")
    )
    swings = [max(values) - min(values) if values else 0 for values in (measured, predicted)]
    return bool(view["jumps"]), swings[0], view["split"] == "test", swings[1]


def pick_views(
    report: Report,
    *,
    prompt: str | None = None,
    response: int | None = None,
    split: str | None = None,
    grade: int | None = None,
    jumps: bool = False,
    method: str | None = None,
    direction: str | None = None,
    count: int = 1,
) -> list[View]:
    """The most telling responses that pass the filters. `prompt` is an id's start, or some text."""
    steered = method not in (None, "unsteered") or direction is not None
    methods = ["unsteered", *(row["method"] for row in report.data["steering"])] if steered else []
    method = method or "fpcg"
    if steered and method not in methods:
        raise unknown("method", method, dict.fromkeys(methods))
    exact = {
        "response": response,
        "split": split,
        "grade": grade,
        "direction": direction,
        "method": method if steered else None,
    }
    prompts = report.run.all_prompts
    views = [
        view | {"text": prompts[view["prompt"]].text}
        for view in (steered_views(report) if steered else base_views(report))
        if all(value is None or view[name] == value for name, value in exact.items())
        and (view["jumps"] or not jumps)
        and (
            not prompt
            or view["prompt"].startswith(prompt)
            or prompt.lower() in prompts[view["prompt"]].text.lower()
        )
    ]
    if not views:
        raise ForelensError("No response of this run passes those filters.")
    return sorted(views, key=how_telling, reverse=True)[: max(1, count)]
