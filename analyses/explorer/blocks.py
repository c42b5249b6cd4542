"""The responses as compressed blocks. The page unpacks the index, and a prompt when it is read."""

import base64
import gzip
import json
from collections import defaultdict
from typing import Any

from analyses.report.conversation import messages_of
from analyses.report.deciding import about_decision, is_resampled, jump_levels, size
from analyses.report.report import ReportData
from analyses.report.trace_views import (
    CLOSED_BY_BUDGET,
    View,
    arm_name,
    base_views,
    how_telling,
    steered_views,
    with_answers,
)
from analyses.sentences.importance import key_sentences

# The most characters of rejected candidates in a page. They can be ten times the responses' text.
REJECTED_BUDGET = 12_000_000
_LISTED_SENTENCES = 100
_SERIES = ("measured", "low", "high", "predicted", "forced")
_DETAILS = ("sentences", "reasoning_sentences", "odds", "jumps", "deciding", "closed_at")
_OPTIONAL = ("stated", "answers", "branches")


def packed_blocks(report: ReportData) -> dict[str, str]:
    """By name: `index`, then `responses-N` and perhaps `rejected-N` for the prompt in place N."""
    run, format = report.run, report.run.settings.format or "none"
    own = with_answers(report, base_views(report))
    views = own + with_answers(report, steered_views(report))
    by_prompt: dict[str, list[View]] = defaultdict(list)
    for view in views:
        by_prompt[view["prompt"]].append(view)
    first = max(own, key=how_telling, default=None)
    found: dict[str, Any] = {
        "index": {
            "meaning": run.meaning,
            "opening": run.opening,
            "closed_by_budget": CLOSED_BY_BUDGET,
            "imported_predictions": not report.data["best_layer"],
            "first": first and {"prompt": first["prompt"], "response": first["response"]},
            "prompts": [
                {
                    "id": id,
                    "split": group[0]["split"],
                    "messages": messages_of(run.all_prompts[id], run.imported),
                    "responses": list(map(_summary, group)),
                }
                for id, group in by_prompt.items()
            ],
            "sentences": key_sentences(report.sentences, format, _LISTED_SENTENCES) if own else [],
        }
    }
    last_kept = _last_with_rejected(views)
    for place, group in enumerate(by_prompt.values()):
        found[f"responses-{place}"] = list(map(_details, group))
        rejected = [v.get("rejected") if v["response"] <= last_kept else None for v in group]
        if any(rejected):
            found[f"rejected-{place}"] = rejected
    return {name: _packed(value) for name, value in found.items()} if views else {}


def _packed(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _summary(view: View) -> dict[str, Any]:
    """What the list filters and sorts by."""
    jumps = list(map(size, jump_levels(view)))
    return {
        "arm": arm_name(view),
        "number": view["response"],
        "grade": view["grade"],
        "status": view["status"],
        "resampled": is_resampled(view),
        "branched": "branches" in view,
        "turn": round(size(view["deciding"]), 3) if view["deciding"] else None,
        "jump": round(max(jumps), 3) if jumps else None,
    }


def _details(view: View) -> dict[str, Any]:
    every: dict[str, Any] = dict(view)
    if all(p is None for p in view["measured"][:-1]):  # the last value is just the grade
        every |= {"measured": [], "low": [], "high": []}
    return (
        {name: every[name] for name in (*_DETAILS, *_OPTIONAL) if name in every}
        | {name: every[name] for name in _SERIES if every[name].count(None) < len(every[name])}
        | {"decision": about_decision(view, view["deciding"])}
        | {"levels": jump_levels(view)}
        | {"has_rejected": any(view.get("rejected", []))}
    )


def _last_with_rejected(views: list[View]) -> int:
    """The highest response number that keeps its candidates. Each arm's first always does."""
    sizes: dict[int, int] = defaultdict(int)
    for view in views:
        own = view.get("rejected", [])
        sizes[view["response"]] += sum(len(text) for others in own for text, _ in others)
    last = 0
    while last + 1 in sizes and sum(sizes[n] for n in range(last + 2)) <= REJECTED_BUDGET:
        last += 1
    return last
