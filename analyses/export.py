"""Tables and figures as files for a paper or a spreadsheet, with text kept as text."""

from pathlib import Path
from typing import Any

import pandas as pd

from analyses.figures import render
from analyses.report import Report
from analyses.terminal.style import printable
from interp.atomic import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@")
# The columns that fit on a page. The CSV files have them all.
_LATEX_COLUMNS = {
    "steering": "method direction setting rate low high difference ungradable perplexity tokens",
    "steering_sweeps": "method direction setting rate low high ungradable perplexity_ratio chosen",
    "audit": "method direction predicted clean measured gap gap_low gap_high",
    "probes": "kind target architecture layer part mae mae_low mae_high accuracy auroc",
    "baselines": "baseline part mae mae_low mae_high accuracy auroc",
    "differences": "architecture layer part mae mae_low mae_high",
    "geometry": "layer prediction_detection prediction_vector detection_vector",
    "features": "layer target rank feature correlation sentences",
}


def to_csv(frame: pd.DataFrame) -> str:
    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return (
            f"'{printable(cell)}" if cell.lstrip().startswith(_FORMULA_STARTS) else printable(cell)
        )

    return frame.map(inert).to_csv(index=False, lineterminator="\n")


def to_latex(frame: pd.DataFrame) -> str:
    def flat(cell: Any) -> Any:
        return printable(" ".join(cell.split())) if isinstance(cell, str) else cell

    styled = frame.map(flat).style.hide().format(precision=3, na_rep="--", escape="latex")
    return styled.format_index(escape="latex", axis=1).to_latex(hrules=True)


def export(report: Report, folder: Path) -> list[Path]:
    files = {}
    for name, frame in report.tables().items():
        files[f"{name}.csv"] = to_csv(frame).encode("utf-8-sig")  # so that Excel reads it as UTF-8
        if name in _LATEX_COLUMNS:
            files[f"{name}.tex"] = to_latex(frame.filter(_LATEX_COLUMNS[name].split())).encode()
    for suffix in ("svg", "pdf"):
        files |= {f"{name}.{suffix}": data for name, data in render(report.data, suffix)}
    for name, data in files.items():
        write_atomically(folder / name, data)
    return [folder / name for name in files]
