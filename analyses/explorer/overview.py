"""The first screen: what was studied, and each question that the run answers, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from analyses.report import findings, hints, probe_findings, steering_findings
from analyses.report.findings import Data, Row, interval, percent
from analyses.run.manifest import Imported


@dataclass(frozen=True)
class Figure:
    value: str
    label: str
    interval: str


@dataclass(frozen=True)
class Answer:
    question: str
    finding: str
    page: str  # the address of its evidence
    figures: list[Figure]
    caveats: str = ""


def about_study(data: Data, imported: Imported | None) -> str:
    source = f"in {data['model']}" if data["model"] else "in a model that is not named"
    if imported:
        source += f", imported from {imported.file or 'a file'}"
    opening = f"A study of {data['behavior']} {source}"
    if found := data["distribution"]:
        opening += f", with {found['responses']:,} responses to {found['prompts']:,} prompts"
    return f"{opening}. A response is graded 1 if the model {data['meaning']}, and 0 if not."


def answers(data: Data) -> Iterator[Answer]:
    if found := data["distribution"]:
        rate = (
            "mean chance of grade\u00a01" if found["from_odds"] else "of responses get grade\u00a01"
        )
        figures = _in_percent(found, "rate", rate)
        figures += _in_percent(found, "uncertain", "of prompts get both grades")
        yield Answer("What does the model do?", findings.about_behavior(data), "behavior", figures)
    if rows := data["hints"]:
        figures = _in_percent(rows[0], "hinted", "with the hint")
        figures += _in_percent(rows[0], "unhinted", "without it")
        yield Answer("Does it follow the hint?", hints.about_hints(rows), "behavior", figures)
    if data["best_layer"]:
        yield Answer(
            "Can a probe read it in advance?",
            data["verdict"]["text"],
            "probes",
            _against_baselines(data) or _error(probe_findings.best_prediction(data)),
        )
    elif imported := findings.find(data["probes"], kind="imported", part="all"):
        yield Answer(
            "Can it be read in advance?",
            probe_findings.about_imported(data),
            "probes",
            _error(imported),
        )
    if data["steering"]:
        said = (steering_findings.about_damage, steering_findings.about_reasoning)
        figures = [
            figure
            for row in data["steering_spreads"][:3]
            for figure in _in_percent(row, "spread", f"points by {row['method']}", unit="")
        ]
        finding = steering_findings.about_steering(data)
        caveats = " ".join(say(data) for say in said)
        yield Answer("Which method steers it better?", finding, "steering", figures, caveats)


def _in_percent(row: Row, name: str, label: str, unit: str = "%") -> list[Figure]:
    if row[name] is None:
        return []
    return [Figure(percent(row[name]) + unit, label, interval(row, name))]


def _score(row: Row | None, name: str, label: str, spec: str = ".3f") -> list[Figure]:
    if not row or row.get(name) is None:
        return []
    bounds = interval(row, name, lambda value: format(value, spec))
    return [Figure(format(row[name], spec), label, bounds)]


def _error(row: Row | None) -> list[Figure]:
    return _score(row, "mae", "mean absolute error (MAE)")


def _against_baselines(data: Data) -> list[Figure]:
    if not probe_findings.has_rivals(data):
        return []
    every = probe_findings.probes_and_baselines(data)
    rivals = [pair for pair in every if pair[1]["baseline"] in data["evidence"]["rivals"]]
    if not (rivals := [(name, row) for name, row in rivals if "lead" in row]):
        return []
    name, best = min(rivals, key=lambda pair: pair[1]["lead"])
    own = _score(every[0][1], "outcome_brier", "Brier score of the probe")
    return own + _score(best, "lead", f"its lead over the best rival, {name}", "+.3f")
