"""One row of a user's file, and its cells as text."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from interp.errors import ForelensError

MAX_ROWS = 200_000
MAX_CHARACTERS = 100_000


@dataclass(frozen=True)
class Row:
    where: str  # the file and line, for messages
    cells: Mapping[str, Any]  # by column_key

    @staticmethod
    def of(where: str, names: Iterable[str], values: Iterable[Any]) -> "Row":
        """NaN, which is how pandas writes an empty cell, becomes one again."""
        cells: dict[str, Any] = {}
        for key, value in zip(map(column_key, names), values, strict=True):
            if key in cells:
                raise ForelensError(f"{where}: two columns are named {key!r}.")
            if key:
                cells[key] = None if isinstance(value, float) and math.isnan(value) else value
        return Row(where, cells)

    def raw(self, column: str) -> Any:
        return self.cells.get(column_key(column))

    def optional(self, column: str) -> str:
        """A cell as trimmed text; empty if it is blank or absent."""
        value = self.raw(column)
        if isinstance(value, list) and len(value) == 1:  # SORRY-Bench's one-item `turns`
            value = value[0]
        if isinstance(value, bool | bytes | list | dict):
            raise self.fault(f"{column!r} must be one piece of text.")
        return self.checked("" if value is None else str(value), column)

    def required(self, column: str) -> str:
        if text := self.optional(column):
            return text
        if column_key(column) in self.cells:
            raise self.fault(f"{column!r} is empty.")
        raise self.fault(f"no column {column!r} among {list(self.cells)[:12]}.")

    def checked(self, text: str, column: str) -> str:
        if len(text) > MAX_CHARACTERS:
            raise self.fault(f"{column!r} is over the limit of {MAX_CHARACTERS:,} characters.")
        if re.search("[\ud800-\udfff]", text):
            raise self.fault(f"{column!r} holds half of a Unicode character.")
        return text.replace("\r\n", "\n").strip()

    def fault(self, cause: object) -> ForelensError:
        return ForelensError(f"{self.where}: {cause}")


def column_key(name: str) -> str:
    """Headers match whatever their case, spaces or hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
