"""The pages of tables and figures: one for each stage that has results."""

import base64
from dataclasses import dataclass, field

from markupsafe import Markup

from analyses.explorer.tables import to_html
from analyses.figures import render
from analyses.report.findings import Data
from analyses.terminal.style import Section
from analyses.terminal.tables import SECTIONS

# By the terminal's name for a stage: its address and its title.
_PAGES = {
    "sample": ("behavior", "Behaviour"),
    "probe": ("probes", "Probes"),
    "monitor": ("monitor", "Monitor"),
    "features": ("features", "SAE features"),
    "steer": ("steering", "Steering"),
}
# A figure stands in the section of its own name, or else in one of these.
_SECTION_OF_FIGURE = {
    "layers": "probes",
    "readers": "baselines",
    "learning": "learning_curve",
    "tradeoffs": "damage",
    "sweeps": "damage",
}


@dataclass(frozen=True)
class PageSection:
    section: Section
    tables: Markup
    figures: dict[str, str]  # SVG in base64, since an image can run no script


@dataclass
class ResultPage:
    address: str
    title: str
    sections: list[PageSection] = field(default_factory=list)


def result_pages(data: Data) -> list[ResultPage]:
    pages = {stage: ResultPage(*names) for stage, names in _PAGES.items()}
    figures = {name: base64.b64encode(svg).decode() for name, svg in render(data, "svg")}
    for make in SECTIONS["all"]:
        page = next(page for stage, page in pages.items() if make in SECTIONS[stage])
        for section in make(data):
            names = (name for name in figures if _SECTION_OF_FIGURE.get(name, name) == section.name)
            own = {name: figures[name] for name in names}
            page.sections.append(PageSection(section, to_html(section.body), own))
    return [page for page in pages.values() if page.sections]
