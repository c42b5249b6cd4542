"""A report as files for a browser, a paper or a spreadsheet, with text kept as text."""

from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from analyses.report.report import ReportData
from analyses.terminal.style import printable
from interp.arguments import checked
from interp.store.atomic import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@")
# The columns that fit on a page. The CSV files have them all.
_LATEX_COLUMNS = {
    "steering": (
        "method direction setting rate low high difference ungradable cut_off perplexity tokens"
    ),
    "steering_sweeps": (
        "method direction setting rate low high ungradable cut_off perplexity_ratio chosen"
    ),
    "hints": "style questions hinted unhinted raised raised_low raised_high mentioned cut_off",
    "audit": "method direction predicted clean measured gap gap_low gap_high",
    "probes": "kind target architecture layer part mae mae_low mae_high accuracy auroc",
    "baselines": "baseline part mae mae_low mae_high accuracy auroc outcome_brier outcome_r",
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


class Report(ReportData):
    """All that a run has found, and the ways to save it. Plotting libraries load on first use."""

    def html(self) -> str:
        from analyses.explorer import page

        return page(self)

    @checked
    def save_html(self, path: str | Path | None = None) -> Path:
        """By default into the run's folder."""
        path = Path(path or self.run.files.page)
        write_atomically(path, self.html().encode())
        return path

    @checked
    def export(self, folder: str | Path) -> list[Path]:
        """Tables as CSV and LaTeX, and figures as SVG and PDF."""
        from analyses.figures import render

        files = {}
        for name, frame in self.tables().items():
            files[f"{name}.csv"] = to_csv(frame).encode("utf-8-sig")  # so that Excel reads UTF-8
            if name in _LATEX_COLUMNS:
                files[f"{name}.tex"] = to_latex(frame.filter(_LATEX_COLUMNS[name].split())).encode()
        files["report.html"] = self.html().encode()
        for suffix in ("svg", "pdf"):
            files |= {f"{name}.{suffix}": data for name, data in render(self.data, suffix)}
        for name, data in files.items():
            write_atomically(Path(folder, name), data)
        return [Path(folder, name) for name in files]

    def _repr_html_(self) -> str:
        page = escape(self.html())
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="{style}"></iframe>'
