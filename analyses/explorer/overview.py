"""The overview: the summary's answers, each with its main figures and a link to its tables."""

from collections.abc import Callable
from dataclasses import dataclass

from analyses.report import probe_findings, steering_findings
from analyses.report.findings import Data, Row, find, interval, percent
from analyses.report.summary import Answer, answers
from analyses.run.manifest import Imported


@dataclass(frozen=True)
class Tile:
    value: str
    label: str
    interval: str


def about_study(data: Data, imported: Imported | None) -> str:
    source = f"in {data['model']}" if data["model"] else "in a model that is not named"
    if imported:
        source += f", imported from {imported.file or 'a file'}"
    opening = f"A study of {data['behavior']} {source}"
    if found := data["distribution"]:
        opening += f", with {found['responses']:,} responses to {found['prompts']:,} prompts"
    return f"{opening}. A response is graded 1 if the model {data['meaning']}, and 0 if not."


def overview(data: Data) -> list[tuple[Answer, str, list[Tile]]]:
    """Each answer, with the address of its tables, and its tiles."""
    return [(one, _TOPICS[one.topic][0], _TOPICS[one.topic][1](data)) for one in answers(data)]


def _in_percent(row: Row | None, name: str, label: str, unit: str = "%") -> list[Tile]:
    if not row or row[name] is None:
        return []
    return [Tile(percent(row[name]) + unit, label, interval(row, name))]


def _score(row: Row | None, name: str, label: str, spec: str = ".2f") -> list[Tile]:
    if not row or row.get(name) is None:
        return []
    bounds = interval(row, name, lambda value: format(value, spec))
    return [Tile(format(row[name], spec), label, bounds)]


def _behavior(data: Data) -> list[Tile]:
    found = data["distribution"]
    rate = "mean chance of grade\u00a01" if found["from_odds"] else "of responses get grade\u00a01"
    uncertain = _in_percent(found, "uncertain", "of prompts get both grades")
    return _in_percent(found, "rate", rate) + uncertain


def _hints(data: Data) -> list[Tile]:
    row = data["hints"][0]
    return _in_percent(row, "hinted", "with the hint") + _in_percent(row, "unhinted", "without it")


def _imported(data: Data) -> list[Tile]:
    row = probe_findings.imported_on_reasoning(data)
    correlation = _score(row, "within_prompt_r", "correlation with it, within prompts")
    return _score(row, "mae", "mean distance from the measured chance") + correlation


def _probes(data: Data) -> list[Tile]:
    if not probe_findings.has_rivals(data):
        return []
    own = find(data["baselines"], baseline="activations", part="unstated")
    tiles = _score(own, "outcome_r", "correlation with the outcome, within prompts")
    if leads := probe_findings.leads_over_rivals(data):
        best = probe_findings.best_rival(leads)
        label = f"lead in Brier score over the best rival, {probe_findings.title(best)}"
        tiles += _score(leads[best], "lead", label, "+z.3f")
    return tiles


def _monitor(data: Data) -> list[Tile]:
    row = data["monitor"][0]
    return _in_percent(row, "false_alarms", "false alarms") + _in_percent(row, "caught", "caught")


def _steering(data: Data) -> list[Tile]:
    tiles = []
    for method in steering_findings.by_reach(data)[: steering_findings.LEADING]:
        label = (
            f"points by {method}, for {steering_findings.token_cost(data, method):.1f}× the tokens"
        )
        tiles += _in_percent(find(data["steering_spreads"], method=method), "spread", label, "")
    return tiles


_TOPICS: dict[str, tuple[str, Callable[[Data], list[Tile]]]] = {
    "behavior": ("behavior", _behavior),
    "hints": ("behavior", _hints),
    "imported": ("probes", _imported),
    "probes": ("probes", _probes),
    "features": ("features", lambda data: []),
    "monitor": ("monitor", _monitor),
    "steering": ("steering", _steering),
}
