"""The terminal's own tables as LaTeX, so that a paper has the figures that were read."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analyses.report.findings import Data
from analyses.terminal.style import DRAWN, SPELLED_OUT, Section, printable
from analyses.terminal.tables import SECTIONS

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # or they would extend the \\ before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
    | {"×": r"$\times$", "÷": r"$\div$", "·": r"$\cdot$", "▲": r"$\uparrow$", "▼": r"$\downarrow$"}
)
_MINUS = re.compile(r"(?<![\w-])-(?=[\d.])")
_WIDEST_CELL = 40  # characters; a longer text wraps


def latex_tables(data: Data) -> dict[str, str]:
    """A `booktabs` tabular for each table, by name. Its heading and finding are comments."""
    sections = (one for make in SECTIONS["all"] for one in make(data) if isinstance(one, Section))
    found = {}
    for section in sections:
        for number, table in enumerate(_tables_in(section.body), 1):
            said = f"{section.title}: {section.detail}".rstrip(": "), section.finding
            comments = "".join(f"% {_flat(line)}\n" for line in said)
            found[section.name + f"-{number}" * (number > 1)] = comments + tabular(table)
    return found


def _tables_in(shown: RenderableType) -> Iterator[Table]:
    if isinstance(shown, Table):
        yield shown
    for one in shown.renderables if isinstance(shown, Group) else ():
        yield from _tables_in(one)


def tabular(table: Table) -> str:
    """Without its bars and sparklines."""
    columns, kinds = [], ""
    for column in table.columns:
        cells = [
            _flat(cell.plain if isinstance(cell, Text) else str(cell)) for cell in column.cells
        ]
        if not any(cells) or (table.show_header and all(map(DRAWN.match, filter(None, cells)))):
            continue
        header = " ".join(SPELLED_OUT.get(line, line) for line in str(column.header).split("\n"))
        columns.append([_flat(header), *cells])
        is_wide = max(map(len, cells)) > _WIDEST_CELL
        kinds += r"p{0.45\linewidth}" if is_wide else column.justify[0]
    names, *rows = zip(*columns, strict=True) if columns else [()]
    rows = [row for row in rows if table.show_header or not DRAWN.match(row[-1])]
    lines = [_line(names), r"\midrule"] * table.show_header + list(map(_line, rows))
    lines = [
        rf"\begin{{tabular}}{{{kinds}}}",
        r"\toprule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _flat(text: str) -> str:
    return printable(" ".join(text.split()))


def _line(cells: tuple[str, ...]) -> str:
    return " & ".join(_MINUS.sub("$-$", cell.translate(_ESCAPES)) for cell in cells) + r" \\"
