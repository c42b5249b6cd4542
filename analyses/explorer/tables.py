"""The terminal's own tables as HTML, so that the page has every one of them."""

import io
from collections.abc import Iterator

from markupsafe import Markup, escape
from rich.console import Console, Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from analyses.terminal.style import DRAWN, SPELLED_OUT

_CONSOLE = Console(file=io.StringIO(), width=100, color_system="truecolor")


def to_html(shown: RenderableType) -> Markup:
    if isinstance(shown, Group):
        return Markup().join(map(to_html, shown.renderables))
    if isinstance(shown, Table):
        return _table(shown)
    if isinstance(shown, Text):
        return Markup("<p>{}</p>").format(_inline(shown)) if shown.plain else Markup()
    return Markup("<pre>{}</pre>").format(_inline(shown))


def _table(table: Table) -> Markup:
    columns = [list(map(_inline, column.cells)) for column in table.columns]
    headers = [_header(column.header) for column in table.columns]
    kinds = [
        "drawn" if table.show_header and any(map(DRAWN.search, cells)) else column.justify
        for column, cells in zip(table.columns, columns, strict=True)
    ]
    if kinds[:2] == ["left", "left"] and table.show_header and not str(table.columns[1].header):
        # A method and its direction are one label, which stays in view as the table scrolls.
        columns[:2] = [list(_labels(*columns[:2]))]
        del kinds[1], headers[1]
    rows = [_row("td", kinds, list(cells)) for cells in zip(*columns, strict=True)]
    if table.show_header:
        rows.insert(0, _row("th", kinds, headers))
    return Markup('<div class="scroll" tabindex="0"><table>{}</table></div>').format(
        Markup().join(rows)
    )


def _labels(methods: list[Markup], directions: list[Markup]) -> Iterator[Markup]:
    """The terminal leaves a repeated method blank."""
    method = Markup()
    for named, direction in zip(methods, directions, strict=True):
        method = named or method
        yield Markup("{} {}").format(method, direction)


def _row(tag: str, kinds: list[str], cells: list[Markup]) -> Markup:
    cell = Markup('<{0} class="{1}">{2}</{0}>')
    own = (cell.format(tag, kind, text) for kind, text in zip(kinds, cells, strict=True))
    return Markup("<tr>{}</tr>").format(Markup().join(own))


def _header(header: RenderableType) -> Markup:
    return escape("\n".join(SPELLED_OUT.get(line, line) for line in str(header).split("\n")))


def _inline(shown: RenderableType) -> Markup:
    if isinstance(shown, str):
        return escape(shown)
    if isinstance(shown, Text):
        base = _CONSOLE.get_style(shown.style)
        pieces = [(one.text, base + one.style) for one in shown.render(_CONSOLE)]
    else:
        pieces = [(one.text, one.style or Style()) for one in _CONSOLE.render(shown)]
    return Markup().join(_styled(text, style) for text, style in pieces)


def _styled(text: str, style: Style) -> Markup:
    classes = [name for name in ("bold", "dim", "italic", "reverse") if getattr(style, name)]
    classes += ["glyphs"] * bool(DRAWN.search(text))
    colours = {"color": style.color, "background": style.bgcolor}
    rules = [f"{name}:{own.get_truecolor().hex}" for name, own in colours.items() if own]
    classes += ["filled" if style.bgcolor else "tinted"] * bool(rules)
    if not classes:
        return escape(text)
    return Markup('<span class="{}" style="{}">{}</span>').format(
        " ".join(classes), ";".join(rules), text
    )
