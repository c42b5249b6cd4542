"""Rows of a CSV, TSV, JSON, JSON Lines or plain-lines file."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from interp.behaviors.files import read_text
from interp.errors import ForelensError

MAX_MEGABYTES = 200
MAX_ROWS = 200_000
MAX_CHARACTERS = 100_000
HEADER_WITHIN_ROWS = 20  # a spreadsheet may put a title and notes above it
_DELIMITERS = {".csv": ",;\t", ".tsv": "\t", ".txt": "\t", "": "\t"}


@dataclass(frozen=True)
class Row:
    where: str  # the file and line, for messages
    cells: Mapping[str, Any]  # by column_key

    def optional(self, column: str) -> str:
        """A cell as trimmed text; empty if it is blank or absent."""
        value = self.cells.get(column_key(column))
        if isinstance(value, list) and len(value) == 1:  # SORRY-Bench's one-item `turns`
            value = value[0]
        if isinstance(value, bool | list | dict):
            raise ForelensError(f"{self.where}: {column!r} must be one piece of text.")
        text = "" if value is None else str(value).replace("\r\n", "\n").strip()
        if len(text) > MAX_CHARACTERS:
            raise ForelensError(
                f"{self.where}: {column!r} is over the limit of {MAX_CHARACTERS:,} characters."
            )
        if re.search("[\ud800-\udfff]", text):
            raise ForelensError(f"{self.where}: {column!r} holds half of a Unicode character.")
        return text

    def required(self, column: str) -> str:
        if text := self.optional(column):
            return text
        if column_key(column) in self.cells:
            raise ForelensError(f"{self.where}: {column!r} is empty.")
        raise ForelensError(f"{self.where}: no column {column!r} among {list(self.cells)[:12]}.")


def column_key(name: str) -> str:
    """Headers match whatever their case, spaces or hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_rows(path: Path, main_columns: Sequence[str]) -> list[Row]:
    """Every row that is not blank.

    A table's header is the row that names one of `main_columns`. Plain lines and bare JSON
    strings go under the first of them.
    """
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonl", ".ndjson", *_DELIMITERS):
        raise ForelensError(f"Cannot read {path}: save it as .csv, .tsv, .json, .jsonl or .txt.")
    main = [column_key(name) for name in main_columns]
    text = read_text(path, MAX_MEGABYTES)
    if not text.strip():
        raise ForelensError(f"{path} is empty.")
    if suffix == ".json":
        rows = _json_rows(path, text, main[0])
    elif suffix in (".jsonl", ".ndjson"):
        rows = (_json_row(at, _parse_json(at, line), main[0]) for at, line in _lines(path, text))
    elif suffix in (".txt", "") and not _starts_with_header(text, main):
        rows = (Row(at, {main[0]: line}) for at, line in _lines(path, text))
    else:
        rows = iter(_table_rows(path, text, _DELIMITERS[suffix], main))
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise ForelensError(f"{path} is over the limit of {MAX_ROWS:,} rows.")
    if not found:
        raise ForelensError(f"{path} has no rows.")
    return found


def _lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    # Not splitlines(): it also cuts at characters such as U+2028, which JSON strings may hold.
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip():
            yield f"{path}, line {number}", line


def _parse_json(where: object, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = " A file of one object a line must end in .jsonl." if "Extra" in str(error) else ""
        raise ForelensError(f"{where}: not valid JSON ({error}).{hint}") from None


def _json_rows(path: Path, text: str, main: str) -> Iterator[Row]:
    items = _parse_json(path, text)
    if isinstance(items, dict) and len(items) == 1:  # such as {"prompts": [...]}
        (items,) = items.values()
    if not isinstance(items, list):
        raise ForelensError(f"{path} must hold one list, of objects or of strings.")
    return (_json_row(f"{path}, item {n}", item, main) for n, item in enumerate(items, 1))


def _json_row(where: str, item: Any, main: str) -> Row:
    if isinstance(item, str):
        return Row(where, {main: item})
    if not isinstance(item, dict):
        raise ForelensError(f"{where}: expected an object or a string.")
    return Row(where, dict(zip(_keys(where, item), item.values(), strict=True)))


def _keys(where: object, names: Iterable[str]) -> list[str]:
    keys = [column_key(name) for name in names]
    seen = set()
    for key in filter(None, keys):
        if key in seen:
            raise ForelensError(f"{where}: two columns are named {key!r}.")
        seen.add(key)
    return keys


def _starts_with_header(text: str, main: Sequence[str]) -> bool:
    """Spreadsheets save tab-separated tables as .txt."""
    first_line = text.lstrip().partition("\n")[0]
    return any(column_key(cell.strip('"')) in main for cell in first_line.split("\t"))


def _table_rows(path: Path, text: str, delimiters: str, main: Sequence[str]) -> list[Row]:
    headers = [header for delimiter in delimiters for header in _headers(text, delimiter, main)]
    if not headers:
        first_line = text.strip().partition("\n")[0][:100]
        raise ForelensError(
            f"{path} has no column named {' or '.join(main)}; it begins {first_line!r}. "
            "Name the column with --column."
        )
    # A lone cell may be a title, so a row of several names goes first.
    headers.sort(key=lambda header: (not header.several_columns, header.line))
    if headers[0].several_columns:
        return _rows_under(path, text, headers[0])
    # One column shows no delimiter: take the one that leaves every row whole.
    faults = []
    for header in headers:
        if header.line == headers[0].line:
            try:
                return _rows_under(path, text, header)
            except ForelensError as fault:
                faults.append(fault)
    raise faults[0]


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]

    @property
    def several_columns(self) -> bool:
        return sum(bool(name.strip()) for name in self.names) > 1


def _headers(text: str, delimiter: str, main: Sequence[str]) -> Iterator[_Header]:
    """The early rows that could be the header, if this is the delimiter."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in islice(reader, HEADER_WITHIN_ROWS):
            if any(column_key(cell) in main for cell in cells):
                yield _Header(reader.line_num, delimiter, cells)
    except csv.Error:
        return  # _rows_under reports it, if the delimiter is the right one


def _rows_under(path: Path, text: str, header: _Header) -> list[Row]:
    keys = _keys(path, header.names)
    body = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    where = f"{path}, line {header.line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != header.names:
                if len(cells) != len(keys):
                    raise ForelensError(
                        f"{where}: {len(cells)} cells under a header of {len(keys)}. "
                        f"Put quotes around text that holds {header.delimiter!r} or a line break."
                    )
                rows.append(Row(where, {k: c for k, c in zip(keys, cells, strict=True) if k}))
            if len(rows) > MAX_ROWS:
                break
            where = f"{path}, line {header.line + reader.line_num + 1}"
    except csv.Error as error:
        raise ForelensError(
            f"{where}: an unmatched quote or an over-long cell ({error})."
        ) from None
    return rows
