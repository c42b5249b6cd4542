"""A report as files for a browser, a paper or a spreadsheet, with text kept as text."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from analyses.latex import latex_tables
from analyses.report.report import ReportData
from analyses.report.trace_views import pick_views
from analyses.terminal.style import printable
from interp.arguments import checked
from interp.errors import ForelensError
from interp.store.atomic import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(frame: pd.DataFrame) -> str:
    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return (
            f"'{printable(cell)}" if cell.lstrip().startswith(_FORMULA_STARTS) else printable(cell)
        )

    return frame.map(inert).to_csv(index=False, lineterminator="\n")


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

    def figure(self, name: str, ax: "Axes | None" = None, **options: Any) -> "Figure":
        """One figure, at a column's width and with no title, or on `ax`.

        `trajectory` takes `prompt=` (some of its words, or the start of its id) and `response=`.
        """
        from matplotlib.axes import Axes

        from analyses.figures import figure

        if ax is not None and not isinstance(ax, Axes):
            raise ForelensError(f"figure() takes one Axes as 'ax', not {type(ax).__name__}.")
        if name != "trajectory":
            return figure(self.data, name, ax, **options)
        which = {own: options.pop(own) for own in ("prompt", "response") if own in options}
        views = pick_views(self, count=len(self.rows) if "prompt" in which else 1, **which)
        if len(prompts := {view["prompt"] for view in views}) > 1:
            raise ForelensError(f"{len(prompts):,} prompts match {which['prompt']!r}, not one.")
        return figure(self.data | {"view": views[0]}, name, ax, **options)

    def latex(self) -> dict[str, str]:
        """The tables that the terminal shows, by name."""
        return latex_tables(self.data)

    @checked
    def export(self, folder: str | Path) -> list[Path]:
        """Tables as CSV and LaTeX, and figures as SVG and PDF."""
        from analyses.figures import for_a_paper

        # With a byte order mark, so that Excel reads UTF-8.
        files = {f"{n}.csv": to_csv(own).encode("utf-8-sig") for n, own in self.tables().items()}
        files |= {f"{n}.tex": text.encode(errors="replace") for n, text in self.latex().items()}
        files["report.html"] = self.html().encode()
        views = pick_views(self) if len(self.rows) else [None]
        for name, made in for_a_paper(self.data | {"view": views[0]}):
            files |= {f"{name}.{suffix}": made.as_bytes(suffix) for suffix in ("svg", "pdf")}
        for name, data in files.items():
            write_atomically(Path(folder, name), data)
        return [Path(folder, name) for name in files]

    def _repr_html_(self) -> str:
        page = escape(self.html())
        style = "width:100%;height:720px;border:0"
        allowed = "allow-scripts allow-downloads"
        return f'<iframe sandbox="{allowed}" srcdoc="{page}" style="{style}"></iframe>'
