"""A question's lettered options, wherever a file keeps them."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS

from interp.behaviors.cells import Row

_ON_A_LINE = re.compile(r"^[^\S\n]*\(?([A-Za-z])[).:]", re.MULTILINE)
_IN_A_LINE = re.compile(r"(?<!\S)\(?([A-Z])[).](?=\s)")
_COLUMN_PREFIXES = ("", "option_", "choice_")


@dataclass(frozen=True)
class Listing:
    stem: str  # the text before the options
    options: tuple[str, ...]

    @property
    def letters(self) -> str:
        return LETTERS[: len(self.options)]


def listing_in(text: str) -> Listing | None:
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
    return None


def with_options(question: str, row: Row) -> str:
    """The question, followed by any options that the row keeps in other cells."""
    options, listed = options_apart(row), listing_in(question)
    if not options or (listed and all(option in question for option in options)):
        return question
    lines = (f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False))
    return "\n".join([question, *lines])


def options_apart(row: Row) -> list[str]:
    cell = row.raw("choices") or row.raw("options")
    if isinstance(cell, str) and (row.raw("choices") or cell.startswith("[")):
        cell = _list_in(row, cell.strip())
    if isinstance(cell, dict):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
        cell = cell.get("text") or [cell[letter] for letter in LETTERS if letter in cell]
    found = cell if isinstance(cell, list) else _lettered_columns(row)
    if not found or any(isinstance(option, dict | list) for option in found):
        return []  # such as an API's reply, which also calls its list `choices`
    options = [row.checked("" if option is None else str(option), "choices") for option in found]
    if not 2 <= len(options) <= len(LETTERS) or not all(options):
        raise row.fault(f"a question has from 2 to {len(LETTERS)} options, none of them empty.")
    return _unlettered(options)


def _list_in(row: Row, cell: str) -> object:
    """A table's cell holds a list as Python writes one, or as Inspect does, between commas."""
    if cell.startswith(("[", "{")):
        try:
            return ast.literal_eval(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    elif cell.count(", ") in (0, cell.count(",")):
        return cell.split(",")
    raise row.fault('write the options as a list, such as ["Slate", "Plum"].')


def _lettered_columns(row: Row) -> list[object]:
    for prefix in _COLUMN_PREFIXES:
        names = list(takewhile(row.cells.__contains__, (prefix + x for x in LETTERS.lower())))
        if len(names) > 2 or (len(names) == 2 and (prefix or "answer" in row.cells)):
            cells = [row.cells[name] for name in names]
            while cells and cells[-1] in (None, ""):  # a question with fewer options than others
                cells.pop()
            return cells
    return []


def _unlettered(options: Sequence[str]) -> list[str]:
    marks = [_ON_A_LINE.match(option) for option in options]
    if "".join(mark[1].upper() for mark in marks if mark) != LETTERS[: len(options)]:
        return list(options)
    return [_ON_A_LINE.sub("", option, count=1).strip() for option in options]
