"""Rows of a delimited table, under the line that is its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from string import ascii_uppercase

from interp.behaviors.cells import MAX_ROWS, Row, column_key
from interp.errors import ForelensError

HEADER_WITHIN_ROWS = 20  # a spreadsheet may put a title and notes above it
_TOTALS = re.compile(r"\W*(grand |sub)?totals?[\W\d]*", re.IGNORECASE)  # a whole row's cells


class NoSuchColumn(ForelensError):
    pass


@dataclass(frozen=True)
class _Header:
    line: int  # 0 if the file has none, and the names are ours
    delimiter: str
    names: list[str]


def table_rows(
    path: Path, text: str, delimiters: str, main: Sequence[str], *, named: bool
) -> list[Row]:
    """The header is an early row that holds one of `main`, which the user may have `named`."""
    headers = [h for delimiter in delimiters for h in _headers(text, delimiter, main, named)]
    if not headers:
        first_line = text.strip().partition("\n")[0][:100]
        raise NoSuchColumn(
            f"{path} has no column named {' or '.join(main[:6])}; it begins {first_line!r}. "
            "Name the column with --column, or several with --prompt-template."
        )
    # A lone cell may be a title, so a row of several names goes first.
    headers.sort(key=lambda header: (_filled(header.names) < 2, header.line))
    if _filled(headers[0].names) > 1:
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


def is_table(text: str, delimiters: str, main: Sequence[str]) -> bool:
    """Whether a text file is a table, as spreadsheets save one, and not a prompt a line."""
    lines = [line.strip() for line in text.lstrip().split("\n", HEADER_WITHIN_ROWS)[:-1]]
    lines = [line for line in lines if line]
    if len(lines) > 1 and 2 * sum("\t" in line for line in lines) > len(lines):
        return True
    if lines and column_key(lines[0].strip('"')) in main:
        return True
    return any(
        _filled(header.names) > 1 and all(len(name.split()) <= 3 for name in header.names)
        for delimiter in delimiters
        for header in _headers(text, delimiter, main, named=True)
    )


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _headers(text: str, delimiter: str, main: Sequence[str], named: bool) -> list[_Header]:
    """The early rows that could be the header, if this is the delimiter."""
    early = list(_early_rows(text, delimiter))
    if early and all(_is_answered_question(cells) for _, cells in early):
        letters = ascii_uppercase[: len(early[0][1]) - 2]
        return [_Header(0, delimiter, ["question", *letters, "answer"])]
    headers, widest = [], 0
    for line, cells in early:
        # Below a row that could itself be the header, a cell that reads "question" is data.
        is_data = widest > 1 and (widest >= _filled(cells) or any(map(str.isdigit, cells)))
        if any(column_key(cell) in main for cell in cells) and (named or not is_data):
            headers.append(_Header(line, delimiter, cells))
        widest = max(widest, _filled(cells))
    return headers


def _early_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in islice(reader, HEADER_WITHIN_ROWS):
            if _filled(cells):
                yield reader.line_num, cells
    except csv.Error:
        return  # _rows_under reports it, if the delimiter is the right one


def _is_answered_question(cells: Sequence[str]) -> bool:
    """MMLU's own files have no header: a question, its options, and the right one's letter."""
    options = len(cells) - 2
    return 2 <= options <= 26 and cells[-1].strip() in set(ascii_uppercase[:options])


def _rows_under(path: Path, text: str, header: _Header) -> list[Row]:
    body = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    where = f"{path}, line {header.line + 1}"
    try:
        for cells in reader:
            if _filled(cells) and cells != header.names:
                if len(cells) != len(header.names):
                    raise ForelensError(
                        f"{where}: {len(cells)} cells under a header of {len(header.names)}. "
                        f"Put quotes around text that holds {header.delimiter!r} or a line break."
                    )
                if _TOTALS.fullmatch(" ".join(cells)):
                    raise ForelensError(f"{where} is a spreadsheet's row of totals. Delete it.")
                rows.append(Row.of(where, header.names, cells))
            if len(rows) > MAX_ROWS:
                break
            where = f"{path}, line {header.line + reader.line_num + 1}"
    except csv.Error as error:
        raise ForelensError(
            f"{where}: an unmatched quote or an over-long cell ({error})."
        ) from None
    return rows
