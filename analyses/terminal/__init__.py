"""Results in the terminal."""

from typing import Any

import pandas as pd
from rich.console import Console, Group, RenderableType

from analyses.report.findings import records
from analyses.report.report import ReportData
from analyses.run.run import Run
from analyses.terminal import probe_tables, tables
from analyses.terminal.steering_tables import steering
from analyses.terminal.style import plain, table
from analyses.terminal.summary import Summary


def show(result: Any, console: Console | None = None) -> None:
    """Print a study, a report, or a frame such as `score` and `compare` return."""
    (console or Console(highlight=False)).print(_renderable(result))


def _renderable(result: Any) -> RenderableType:
    if hasattr(result, "__rich__"):
        return result
    if isinstance(result, Run):
        result = ReportData(result)
    elif hasattr(type(result), "report"):  # a study, which this layer does not import
        result = result.report()
    if isinstance(result, ReportData):
        return Group(Summary(result.data), plain(""), tables.report_tables(result.data))
    frame = result if isinstance(result, pd.DataFrame) else pd.DataFrame(result)
    rows = records(frame)
    if {"method", "rate", "within_limits"} <= set(frame):
        about = {"steering": rows, "meaning": "is graded 1", "format": None} | frame.attrs
        return Group(*steering(about))  # type: ignore[arg-type]
    if {"part", "mae", "brier", "within_prompt_r"} <= set(frame):
        names = [name for name in ("probe", "kind", "layer", "part") if name in frame]
        return probe_tables.score_table(
            [(" ".join(str(row[n]) for n in names), row) for row in rows]
        )
    made = table(*map(str, frame.columns))
    for row in rows:
        made.add_row(
            *(
                plain(_digits(cell) if isinstance(cell, float) else "–" if cell is None else cell)
                for cell in row.values()
            )
        )
    return made


def _digits(value: float) -> str:
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"
