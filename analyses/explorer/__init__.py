"""The report as one HTML page, which holds all that it needs and asks for nothing."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from analyses.explorer.blocks import packed_blocks
from analyses.explorer.overview import about_study, overview
from analyses.explorer.results import result_pages
from analyses.report.findings import number
from analyses.report.report import ReportData
from analyses.terminal.style import printable

# Joined into one script, in this order.
_SCRIPTS = (
    "dom",
    "data",
    "address",
    "search",
    "list",
    "chart",
    "legend",
    "saving",
    "transcript",
    "pane",
    "reader",
    "sentences",
    "keys",
    "main",
)
_STYLES = ("page", "results", "reader", "chart", "print")


def page(report: ReportData) -> str:
    data = report.data
    script = '"use strict";\n' + "\n".join(_source("scripts", f"{name}.js") for name in _SCRIPTS)
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["prose"] = _prose
    text = environment.get_template("page.html").render(
        data=data,
        about_study=about_study(data, report.run.manifest.imported),
        overview=overview(data),
        pages=result_pages(data),
        blocks=packed_blocks(report),
        number=number,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style="\n".join(_source("styles", f"{name}.css") for name in _STYLES),
    )
    return text.encode(errors="replace").decode()


def _prose(text: str) -> Markup:
    """A finding's commands are between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(printable(text))))


def _source(*path: str) -> str:
    return files(__name__).joinpath(*path).read_text("utf-8")
