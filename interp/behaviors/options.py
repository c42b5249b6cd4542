"""A question's lettered options, wherever a file keeps them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from interp.behaviors.cells import Row, unpacked

_ON_A_LINE = re.compile(r"^[^\S\n]*\(?([A-Za-z])[).:]", re.MULTILINE)
_IN_A_LINE = re.compile(r"(?<!\S)\(?([A-Z])[).](?=\s)")


@dataclass(frozen=True)
class Listing:
    stem: str  # the text before the options
    options: tuple[str, ...] = ()

    @property
    def letters(self) -> str:
        return LETTERS[: len(self.options)]

    def shows(self, options: Sequence[str]) -> bool:
        """Whether these are its options, in this order. It may hold only their first lines."""
        pairs = zip(options, self.options, strict=False)
        is_each_there = all(option.partition("\n")[0] in own for option, own in pairs)
        return len(options) == len(self.options) and is_each_there

    @property
    def written(self) -> str:
        lines = (f"({x}) {option}" for x, option in zip(LETTERS, self.options, strict=False))
        return "\n".join([self.stem, *lines])


def listing_in(text: str) -> Listing:
    """The last run of options A, B, ... in a question: a line each, or along one line."""
    for marker in (_ON_A_LINE, _IN_A_LINE):
        runs: list[list[re.Match[str]]] = [[]]
        for mark in marker.finditer(text):
            if mark[1] in "Aa":
                runs.append([])
            if LETTERS.find(mark[1].upper()) == len(runs[-1]):
                runs[-1].append(mark)
        if run := next((run for run in reversed(runs) if len(run) > 1), None):
            ends = [mark.start() for mark in run[1:]] + [len(text)]
            options = (text[mark.end() : end] for mark, end in zip(run, ends, strict=True))
            first_lines = (option.strip().partition("\n")[0] for option in options)
            return Listing(text[: run[0].start()], tuple(first_lines))
    return Listing(text)


def usual_option_columns(row: Row) -> list[str]:
    """`choices`, `options`, or columns that are named by letter."""
    if name := next((name for name in ("choices", "options") if _several(row.raw(name))), None):
        return [name]
    for prefix in ("", "option_", "choice_"):
        names = list(takewhile(row.cells.__contains__, (prefix + x for x in LETTERS.lower())))
        if len(names) > 2 or (len(names) == 2 and (prefix or "answer" in row.cells)):
            return names
    return []


def options_in(row: Row, columns: Sequence[str]) -> list[str]:
    """Those of one column, or else one or a list from each column."""
    if lacking := [column for column in columns if not row.has(column)]:
        raise row.lacks(lacking[0], "Name the options' columns with --options.")
    cells = [row.raw(column) for column in columns]
    if len(cells) == 1 and (cells := [_several(cells[0])]) == [None]:
        raise row.fault(
            f'write {columns[0]!r} as a list, such as ["Slate", "Plum"], or name the field that '
            f"holds the options, as in --options {columns[0]}.text."
        )
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    options = [
        row.text(str(item) if isinstance(item, bool) else item, columns[0]) for item in items
    ]
    while len(columns) > 1 and options and not options[-1]:  # it has fewer than other questions
        options.pop()
    if options and not (2 <= len(options) <= len(LETTERS) and all(options)):
        raise row.fault(f"a question has from 2 to {len(LETTERS)} options, none of them empty.")
    return _unlettered(options)


def are_marked(cell: object) -> bool:
    """As in BIG-bench's {"Slate": 0, "Plum": 1}, which gives the options and the right ones."""
    if not isinstance(cell, dict) or cell.keys() >= {"A", "B"}:
        return False
    return all(mark in (0, 1) for mark in cell.values())


def _several(cell: Any) -> list[object] | None:
    """The options in one cell. None if it has no shape that options are kept in."""
    if are_marked(cell := unpacked(cell)) or not cell:
        return list(cell or ())
    if isinstance(cell, dict):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
        cell = cell.get("text") or [cell[letter] for letter in LETTERS if letter in cell] or None
    if isinstance(cell, str):
        by_commas = "[" not in cell and "," in cell and cell.count(", ") in (0, cell.count(","))
        cell = _between_letters(cell) or (cell.split(",") if by_commas else None)  # as in Inspect
    if not isinstance(cell, list):
        return None
    items = [item.get("text", item) if isinstance(item, dict) else item for item in cell]
    return None if any(isinstance(item, dict | list) for item in items) else items


def _between_letters(cell: str) -> list[str]:
    """The options of "A) Slate B) Plum", whole."""
    options, rest = [], f" {cell.strip()}"
    letters = LETTERS.lower() if re.match(r" \(?a", rest) else LETTERS
    for letter in letters:
        if len(halves := re.split(rf"(?:\s*[,;])?\s+\(?{letter} ?[).:]", rest, maxsplit=1)) < 2:
            break
        before, rest = halves
        options.append(before)
    return [*options[1:], rest] if len(options) > 1 and not options[0] else []


def _unlettered(options: Sequence[str]) -> list[str]:
    marks = [_ON_A_LINE.match(option) for option in options]
    if "".join(mark[1].upper() for mark in marks if mark) != LETTERS[: len(options)]:
        return list(options)
    return [_ON_A_LINE.sub("", option, count=1).strip() for option in options]
