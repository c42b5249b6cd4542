"""One row of a user's file, and its cells as text."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from interp.errors import ForelensError

MAX_ROWS = 200_000
MAX_CHARACTERS = 100_000
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class UnusableRow(ForelensError):
    """A fault of one row, which can be skipped on request."""


@dataclass(frozen=True)
class Row:
    where: str  # the file and line, for messages
    cells: Mapping[str, Any]  # by column_key
    names: tuple[str, ...] = ()  # of the columns, as the file spells them

    @staticmethod
    def of(where: str, names: Iterable[str], values: Iterable[Any]) -> "Row":
        """NaN, which is how pandas writes an empty cell, becomes one again."""
        cells: dict[str, Any] = {}
        for key, value in zip(map(column_key, names := tuple(names)), values, strict=True):
            if key in cells:
                raise ForelensError(f"{where}: two columns are named {key!r}.")
            if key:
                cells[key] = None if isinstance(value, float) and math.isnan(value) else value
        return Row(where, cells, names)

    @property
    def paths(self) -> list[str]:
        """Its columns, or the fields of those that hold an object."""
        return [
            column_key(path)
            for key, cell in self.cells.items()
            for path in ([f"{key}.{own}" for own in cell] if isinstance(cell, dict) else [key])
        ]

    def name(self, key: str) -> str:
        return next((name.strip() for name in self.names if column_key(name) == key), key)

    def has(self, column: str) -> bool:
        return column_key(column) in self.cells or self.raw(column) is not None

    def raw(self, column: str) -> Any:
        """A column may be a path into a cell, such as `question.stem` or `turns.0`."""
        if (key := column_key(column)) in self.cells or "." not in key:
            return self.cells.get(key)
        outer, _, step = key.rpartition(".")
        return _inside(self.raw(outer), step)

    def optional(self, column: str) -> str:
        """A cell as trimmed text; empty if it is blank or absent."""
        value = self.raw(column)
        if isinstance(value, list) and len(value) == 1:  # SORRY-Bench's one-item `turns`
            value = value[0]
        return self.text(value, column)

    def required(self, column: str) -> str:
        if text := self.optional(column):
            return text
        raise self.fault(f"{column!r} is empty.") if self.has(column) else self.lacks(column)

    def text(self, value: object, column: str) -> str:
        if isinstance(value, bool | bytes | list | dict):
            raise self.fault(f"{column!r} must be one piece of text.")
        text = "" if value is None else str(value)
        if len(text) > MAX_CHARACTERS:
            raise self.fault(f"{column!r} is over the limit of {MAX_CHARACTERS:,} characters.")
        if re.search("[\ud800-\udfff]", text):
            raise self.fault(f"{column!r} holds half of a Unicode character.")
        return text.replace("\r\n", "\n").strip()

    def lacks(self, column: str, advice: str = "") -> UnusableRow:
        return self.fault(f"no column {column!r} among {self.paths[:12]}. {advice}".strip())

    def fault(self, cause: object) -> UnusableRow:
        return UnusableRow(f"{self.where}: {cause}")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Headers match whatever their case, spaces or hyphens. `turns[0]` is `turns.0`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"\[(\d+)\]", r".\1", name).strip().casefold())


def unpacked(cell: Any) -> Any:
    """The list or object that a table's cell holds as JSON, or as pandas writes it."""
    if isinstance(cell, str) and len(cell) <= MAX_CHARACTERS and re.match(r"\s*[\[{]", cell):
        with suppress(*_NOT_A_LITERAL):
            return json.loads(cell)
        with suppress(*_NOT_A_LITERAL):
            if not re.search(r"""['"]\s+['"]""", cell):  # Python would join numpy's ['a' 'b']
                return ast.literal_eval(cell.strip())
    return cell


def _inside(cell: Any, step: str) -> Any:
    if isinstance(cell := unpacked(cell), dict):
        return next((own for name, own in cell.items() if column_key(str(name)) == step), None)
    if not isinstance(cell, list):
        return None
    if step.isdecimal():
        return cell[int(step)] if int(step) < len(cell) else None
    return [own for item in cell if (own := _inside(item, step)) is not None] or None
