"""Responses as the terminal and the page show them, and the choice of which to show."""

from collections.abc import Iterable
from typing import NotRequired

import numpy as np

from analyses.report.answer_shares import AnswerReader, AnswerShare
from analyses.report.branch_views import Branch, branches_by_trace
from analyses.report.conversation import messages_of
from analyses.report.deciding import Curves, Decision, Series, decision, size
from analyses.report.report import ReportData
from interp.errors import ForelensError, unknown
from interp.text.formats import TIME_IS_UP
from interp.trace import Trace

CLOSED_BY_BUDGET = (
    "The reasoning budget ran out here: forelens wrote “I have thought…”, not the model."
)
CURVES = {
    "measured": "the share of rollouts from here that are graded 1",
    "forced": "the odds of grade 1 if the model is made to answer here",
    "predicted": "an estimate of the measured share, by a probe or from an imported file",
}


class View(Curves):
    prompt: str
    response: int
    split: str
    odds: float | None
    status: str  # the grade in words, or why there is none
    sentences: list[str]
    deciding: Decision | None
    branches: NotRequired[list[Branch]]
    # Where the behaviour has more than two answers:
    stated: NotRequired[str | None]
    answers: NotRequired[list[AnswerShare]]
    # Of a steered response:
    arm: NotRequired[str]
    method: NotRequired[str]
    direction: NotRequired[str | None]
    setting: NotRequired[str]
    rejected: NotRequired[list[list[tuple[str, float | None]]]]  # by sentence
    # From `pick_views`:
    text: NotRequired[str]
    messages: NotRequired[list[dict[str, str]]]


def _rounded(values: Iterable[float | None]) -> Series:
    exact = np.array(list(values), float).round(3).tolist()
    return [value if value == value else None for value in exact]


def _status(trace: Trace) -> str:
    if trace.pending:
        return "not graded yet"
    if trace.grade is not None:
        return f"graded {trace.grade}"
    return "cut off" if trace.is_cut_off else "unparseable"


def _view(trace: Trace, split: str) -> View:
    nothing: Series = [None] * (len(trace.sentences) + 1)
    return View(
        prompt=trace.prompt,
        response=trace.response,
        split=split,
        grade=trace.grade,
        odds=trace.odds,
        status=_status(trace),
        sentences=trace.sentences,
        reasoning_sentences=trace.reasoning_sentences,
        measured=nothing,
        low=nothing,
        high=nothing,
        predicted=nothing,
        forced=nothing,
        jumps=[],
        commit=None,
        closed_at=next(
            (n for n, text in enumerate(trace.sentences, 1) if TIME_IS_UP in text), None
        ),
        deciding=None,
    )


def base_views(report: ReportData) -> list[tuple[Trace, View]]:
    if not len(report.rows):
        return []
    steps = report.sentences
    columns = [
        _rounded(steps[name]) for name in ("probability", "low", "high", "predicted", "forced")
    ]
    jumps, commits = steps["jump"].to_numpy(), steps["commit_step"].to_numpy()
    found, start, branches = [], 0, branches_by_trace(report)
    for split, traces in report.traces.items():
        for trace in traces:
            view, own = _view(trace, split), slice(start, start + len(trace.sentences) + 1)
            view["measured"], view["low"], view["high"], view["predicted"], view["forced"] = (
                column[own] for column in columns
            )
            view["jumps"] = np.flatnonzero(jumps[own]).tolist()
            if not np.isnan(commits[start]):
                view["commit"] = int(commits[start])
            view["deciding"] = decision(view)
            if trace.key in branches:
                view["branches"] = branches[trace.key]
            found.append((trace, view))
            start = own.stop
    return found


def steered_views(report: ReportData) -> list[tuple[Trace, View]]:
    """The test responses of each reported arm, with FPCG's readings and rejected candidates."""
    run, found = report.run, []
    stored = {(trace.arm, trace.prompt, trace.response): trace for trace in run.stored("steered")}
    numbers = range(run.settings.steer_responses)
    for row in report.data["steering"]:
        keys = ((row["arm"], one.id, number) for one in run.prompts("test") for number in numbers)
        for trace in filter(None, map(stored.get, keys)):
            view = _view(trace, "test")
            view["arm"], view["method"] = row["arm"], row["method"]
            view["direction"], view["setting"] = row["direction"], row["setting"]
            if trace.choices:
                unread = [None] * (len(trace.sentences) - len(trace.choices))
                read = _rounded([None, *(choice["reading"] for choice in trace.choices), *unread])
                if "forced" in row["setting"].replace(",", " ").split():
                    view["forced"] = read
                else:
                    view["predicted"] = read
                view["rejected"] = [
                    [(text, reading and round(reading, 3)) for text, reading in choice["rejected"]]
                    for choice in trace.choices
                ] + [[] for _ in unread]
            found.append((trace, view))
    return found


def with_answers(report: ReportData, found: Iterable[tuple[Trace, View]]) -> list[View]:
    """Reading every rollout's answer takes time, so it is done only for views that are shown."""
    reader, views = AnswerReader(report.run), []
    for trace, view in found:
        if reader.has_many_answers(trace):
            view["stated"] = reader.stated(trace)
            view["answers"] = reader.shares(trace, [p is not None for p in view["measured"]])
        views.append(view)
    return views


def arm_name(view: View) -> str:
    """Empty for the study's own, unsteered responses."""
    return " ".join(filter(None, (view.get("method"), view.get("direction"), view.get("setting"))))


def how_telling(view: View) -> tuple[bool, bool, float, bool, float, float]:
    """A sort key: one that decides at a jump, then the widest swing, then a test prompt."""
    measured, predicted, forced = (
        [value for value in series[: view["reasoning_sentences"] + 1] if value is not None]
        for series in (view["measured"], view["predicted"], view["forced"])
    )
    swings = [max(own) - min(own) if own else 0 for own in (measured, forced or predicted)]
    move = view["deciding"]
    pinned = bool(move and move["by"] == "jump" and move["step"] < len(view["sentences"]))
    turn = size(move) if move else 0
    return pinned, bool(view["jumps"]), swings[0], view["split"] == "test", turn, swings[1]


def pick_views(
    report: ReportData,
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
    found = [
        (trace, view)
        for trace, view in (steered_views(report) if steered else base_views(report))
        if all(value is None or view.get(name) == value for name, value in exact.items())
        and (view["jumps"] or not jumps)
        and (
            not prompt
            or trace.prompt.startswith(prompt)
            or prompt.lower() in prompts[trace.prompt].transcript.lower()
        )
    ]
    if not found:
        raise ForelensError("No response of this run passes those filters.")
    found.sort(key=lambda pair: how_telling(pair[1]), reverse=True)
    views = with_answers(report, found[: max(1, count)])
    for view in views:
        own = prompts[view["prompt"]]
        view["text"], view["messages"] = own.text, messages_of(own, report.run.imported)
    return views
