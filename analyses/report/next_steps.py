"""The commands that are most worth running next on a run."""

import os
import shlex
from pathlib import Path

from analyses.report.report import ReportData

_READ = "to read a response", "show"


def next_steps(report: ReportData, page: Path | None) -> list[tuple[str, str]]:
    """Each with its label. `page` is the explorer, if it has just been saved."""
    folder, (purpose, command) = shlex.quote(_shortest(report.run.path)), _next_command(report)
    verb, *options = command.split()
    steps = [
        (f"Next, {purpose}", " ".join(["forelens", verb, folder, *options])),
        ("Every table", f"forelens report {folder} --all"),
    ]
    return steps + ([("In a browser", _shortest(page))] if page else [])


def _shortest(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def _next_command(report: ReportData) -> tuple[str, str]:
    run, data, found = report.run, report.data, report.data["distribution"]
    imported = run.manifest.imported
    if not imported and not run.manifest.behavior.grader:  # a Python grader, which commands lack
        return _READ
    if not imported and (not found or found["responses"] < report.planned_responses):
        return "to finish sampling", "sample"
    if not imported and found["graded"] and not found["ones"] and not run.settings.positives:
        return "to sample until it occurs", "sample --positives 20"
    if not found or found["ones"] in (0, found["graded"]) or not run.manifest.splits.train:
        return _READ  # no probe can be fitted, and the responses may tell why
    if not data["evidence"]:
        return "to get a verdict", "probe" if run.settings.model else "probe --model MODEL"
    can_steer = run.can_draw and not (imported and imported.templated)
    if can_steer and not data["steering"] and data["verdict"]["predicts"] is not False:
        return "to try steering", "steer"
    return _READ
