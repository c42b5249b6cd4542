"""What `sweep` and `monitor` return, and how those show themselves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from rich.console import Group, RenderableType

from analyses.report.findings import Data, interval, number
from analyses.report.monitor_findings import about_monitor
from analyses.report.probe_findings import title
from analyses.report.verdict import Verdict
from analyses.terminal.monitor_table import monitor, monitor_cells
from analyses.terminal.style import Section, plain, table
from interp.notebook import html_table, paragraph

if TYPE_CHECKING:
    from interp.probing.probes import Probe


class LayerSweep(pd.DataFrame):
    """A row of held-out scores for each kind, layer and part. A slice of it is a plain frame."""

    _metadata: ClassVar = ["rivals", "verdict", "features", "folds", "notes"]
    rivals: pd.DataFrame  # each `baseline`'s scores by part, and the probe's on equal terms
    verdict: Verdict
    features: pd.DataFrame  # the SAEs' leading ones
    folds: int
    notes: list[str]

    def _summaries(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The AUROC by layer, and of each rival."""
        kinds = self["kind"].where(self["kind"] != "sae", "SAE " + self.get("target", ""))
        cells = self["auroc"].map(_auroc) + self["chosen"].map({True: "*", False: " "})
        by_layer = self.assign(column=self["part"] + ": " + kinds, cell=cells)
        by_layer = by_layer.pivot_table("cell", "layer", "column", "first", "", sort=False)
        rivals = self.rivals.astype(object).where(self.rivals.notna(), None)
        bounds = [interval(row, "auroc", number) for row in rivals.to_dict("records")]
        cells = [
            f"{_auroc(x)} ({y})" if y else _auroc(x)
            for x, y in zip(self.rivals["auroc"], bounds, strict=True)
        ]
        rivals = rivals.assign(reader=rivals["baseline"].map(title), cell=cells)
        rivals = rivals.pivot_table("cell", "reader", "part", "first", "", sort=False)
        return tuple(own.rename_axis(columns=None).reset_index() for own in (by_layer, rivals))

    @property
    def _captions(self) -> tuple[str, str]:
        folds = f"{self.folds} folds" if self.folds > 1 else "a fifth of them"
        return (
            f"AUROC on held-out prompts, in {folds}; * chosen on validation",
            " ".join([f"Does it predict? {self.verdict['text']}", *self.notes]),
        )

    def __rich__(self) -> RenderableType:
        (detail, finding), tables = self._captions, list[RenderableType]()
        for frame in self._summaries():
            made = table(*(name.replace(": ", "\n") for name in frame))
            for row in frame.itertuples(index=False):
                made.add_row(*map(plain, row))
            tables += [made, plain("")]
        return Section("sweep", "Probes by layer", detail, Group(*tables[:-1]), finding)

    def _repr_html_(self) -> str:
        from analyses.figures.sweep import plot

        detail, finding = map(paragraph, self._captions)
        by_layer, rivals = map(html_table, self._summaries())
        folded = f"<details><summary>By layer</summary>{by_layer}</details>"
        return finding + str(plot(self)._repr_html_()) + detail + rivals + folded


def _auroc(value: float) -> str:
    return number(None if pd.isna(value) else value)


@dataclass(frozen=True, repr=False)
class Monitor:
    probe: "Probe"  # with its `alarm`, unless the responses were too few to set one
    data: Data  # `monitor` and `alarm`, as `forelens monitor --json` prints them

    @property
    def table(self) -> pd.DataFrame:
        """A row for the probe, and one for each rival."""
        return pd.DataFrame(self.data["monitor"])

    def __repr__(self) -> str:
        return about_monitor(self.data)

    def __rich__(self) -> Any:
        return Group(*monitor(self.data))

    def _repr_html_(self) -> str:
        lines = monitor_cells(self.data)
        return paragraph(repr(self)) + (html_table(pd.DataFrame(lines)) if lines else "")
