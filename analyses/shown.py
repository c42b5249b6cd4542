"""What `sweep` and `monitor` return, and how those show themselves."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from rich.console import Group, RenderableType

from analyses.report.findings import Data, estimate, number, records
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

    def _by_layer(self) -> pd.DataFrame:
        cells: dict[int, dict[str, str]] = defaultdict(dict)
        parts = list(self["part"].unique())
        for row in sorted(records(self), key=lambda row: parts.index(row["part"])):
            kind = f"SAE {row['target']}" if row["kind"] == "sae" else row["kind"]
            cells[row["layer"]][f"{row['part']}: {kind}"] = "*" * row["chosen"] + number(
                row["auroc"]
            )
        return _frame(cells, "layer")

    def _by_reader(self) -> pd.DataFrame:
        cells: dict[str, dict[str, str]] = defaultdict(dict)
        for row in records(self.rivals.query("baseline != 'train_mean'")):  # which ranks nothing
            cells[title(row["baseline"])][row["part"]] = estimate(row, "auroc")
        return _frame(cells, "reader")

    @property
    def _captions(self) -> tuple[str, str]:
        folds = f"{self.folds} folds" if self.folds > 1 else "a fifth of them"
        return (
            f"AUROC on held-out prompts, in {folds}; * chosen on validation",
            " ".join([f"Does it predict? {self.verdict['text']}", *self.notes]),
        )

    def __rich__(self) -> RenderableType:
        (detail, finding), tables = self._captions, list[RenderableType]()
        for frame in self._by_layer(), self._by_reader():
            made = table(*(name.replace(": ", "\n") for name in frame))
            for row in frame.itertuples(index=False):
                made.add_row(*map(plain, row))
            tables += [made, plain("")]
        return Section("sweep", "Probes by layer", detail, Group(*tables[:-1]), finding)

    def _repr_html_(self) -> str:
        from analyses.figures.sweep import plot

        detail, finding = map(paragraph, self._captions)
        by_layer, rivals = html_table(self._by_layer()), html_table(self._by_reader())
        folded = f"<details><summary>By layer</summary>{by_layer}</details>"
        return finding + str(plot(self)._repr_html_()) + detail + rivals + folded


def _frame(cells: Mapping[Any, Mapping[str, str]], first: str) -> pd.DataFrame:
    return pd.DataFrame({first: name, **own} for name, own in cells.items()).fillna("")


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
