"""The pages of tables and figures: one for each stage that has results."""

import base64
from dataclasses import dataclass, field

from markupsafe import Markup

from analyses.explorer.tables import to_html
from analyses.figures import render
from analyses.report.findings import Data
from analyses.terminal.tables import SECTIONS

# By the terminal's name for a stage: its address and its title.
_PAGES = {
    "sample": ("behavior", "Behaviour"),
    "probe": ("probes", "Probes"),
    "monitor": ("monitor", "Monitor"),
    "features": ("features", "SAE features"),
    "steer": ("steering", "Steering"),
}
_FIGURE_STAGES = {"behavior": "sample", "monitor": "monitor"} | dict.fromkeys(
    ("steering", "tradeoffs", "sweeps"), "steer"
)


@dataclass
class ResultPage:
    address: str
    title: str
    tables: list[Markup] = field(default_factory=list)
    figures: dict[str, str] = field(default_factory=dict)  # SVG in base64: an image runs nothing


def result_pages(data: Data) -> list[ResultPage]:
    pages = {stage: ResultPage(*names) for stage, names in _PAGES.items()}
    for make in SECTIONS["all"]:
        stage = next((stage for stage in pages if make in SECTIONS[stage]), "sample")
        pages[stage].tables.extend(map(to_html, make(data)))
    for name, svg in render(data, "svg"):
        pages[_FIGURE_STAGES.get(name, "probe")].figures[name] = base64.b64encode(svg).decode()
    return [page for page in pages.values() if page.tables or page.figures]
