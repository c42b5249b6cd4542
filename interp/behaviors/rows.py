"""Rows of a CSV, TSV, JSON, JSON Lines, Parquet or plain-lines file."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from interp.behaviors.cells import MAX_ROWS, Row, column_key
from interp.behaviors.files import MEGABYTE, check_size, read_text
from interp.behaviors.tables import is_table, table_rows
from interp.errors import ForelensError

MAX_MEGABYTES = 200
_DELIMITERS = {".csv": ",;\t", ".tsv": "\t", ".txt": "\t,;"}


def read_rows(path: Path, main_columns: Sequence[str], *, named: bool = False) -> list[Row]:
    """Every row that is not blank.

    A table's header is the row that holds one of `main_columns`, which the user may have `named`.
    Plain lines and bare JSON strings go under the first of them.
    """
    main = [column_key(name) for name in main_columns]
    main += [name.partition(".")[0] for name in main if "." in name]
    is_parquet = path.suffix.lower() == ".parquet"
    rows = _parquet_rows(path) if is_parquet else _text_rows(path, main, named)
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise ForelensError(f"{path} is over the limit of {MAX_ROWS:,} rows.")
    if not found:
        raise ForelensError(f"{path} has no rows.")
    return found


def rows_in(
    given: Iterable[Any], what: str, cells: Callable[[Any], Mapping[str, Any]]
) -> list[Row]:
    """Of a frame or a list. `cells` names the parts of an item that is no dict."""
    if isinstance(given, Mapping):
        raise ForelensError("Give a frame, a file, or a list with a dict for each row.")
    if hasattr(given, "columns") and hasattr(given, "itertuples"):
        names, values = list(map(str, given.columns)), given.astype(object)  # type: ignore[attr-defined]
        items = ((names, own) for own in values.where(values.notna(), None).itertuples(False, None))
    else:
        dicts = (item if isinstance(item, Mapping) else cells(item) for item in given)
        items = ((list(map(str, own)), own.values()) for own in dicts)
    found = [
        # A frame that was read from Parquet holds its lists as arrays.
        Row.of(f"{what} {n}", names, (x.tolist() if hasattr(x, "tolist") else x for x in own))
        for n, (names, own) in enumerate(islice(items, MAX_ROWS + 1), 1)
    ]
    if not 1 <= len(found) <= MAX_ROWS:
        raise ForelensError(f"Give from 1 to {MAX_ROWS:,} rows.")
    return found


def _text_rows(path: Path, main: Sequence[str], named: bool) -> Iterable[Row]:
    suffix = path.suffix.lower() or ".txt"
    if suffix not in (".json", ".jsonl", ".ndjson", *_DELIMITERS):
        raise ForelensError(
            f"Cannot read {path}: save it as .csv, .tsv, .json, .jsonl, .parquet or .txt."
        )
    text = read_text(path, MAX_MEGABYTES)
    if not text.strip():
        raise ForelensError(f"{path} is empty.")
    if suffix == ".txt":
        suffix = _json_suffix(text) or suffix
    if suffix == ".json":
        return _json_rows(path, text, main[0])
    if suffix in (".jsonl", ".ndjson"):
        return (_json_row(at, _parse_json(at, line), main[0]) for at, line in _lines(path, text))
    if suffix == ".txt" and not is_table(text + "\n", _DELIMITERS[suffix], main):
        return (Row(at, {main[0]: line}) for at, line in _lines(path, text))
    return table_rows(path, text, _DELIMITERS[suffix], main, named=named)


def _json_suffix(text: str) -> str | None:
    """The suffix that a text file should have had, if it opens with a JSON object or list."""
    text = text.strip()
    try:
        first, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    if end == len(text) and (isinstance(first, list) or (isinstance(first, dict) and "\n" in text)):
        return ".json"
    return ".jsonl" if isinstance(first, dict) else None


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
    """Texts that stand beside the list, such as a task's instruction, belong to every row."""
    items, beside = _parse_json(path, text), {}
    if isinstance(items, dict):
        beside = {name: value for name, value in items.items() if isinstance(value, str)}
        lists = [value for value in items.values() if isinstance(value, list) and value]
        lists = [one for one in lists if isinstance(one[0], dict)] or lists
        # One row's own list, such as its options, is no list of rows.
        is_a_row = any(column_key(name) in ("prompt", "question") for name in beside)
        items = lists[0] if len(lists) == 1 and not is_a_row else None
    if not isinstance(items, list):
        raise ForelensError(f"{path} must hold one list, of objects or of strings.")
    return (_json_row(f"{path}, item {n}", item, main, beside) for n, item in enumerate(items, 1))


def _json_row(where: str, item: Any, main: str, beside: Mapping[str, str] = {}) -> Row:
    if isinstance(item, str | list):  # a prompt, or a conversation
        item = {main: item}
    if not isinstance(item, dict):
        raise ForelensError(f"{where}: expected an object or a string.")
    item |= {name: value for name, value in beside.items() if name not in item}
    return Row.of(where, item, item.values())


def _unpadded(cell: Any) -> Any:
    """Parquet gives each object in a list the keys of all the others, as nulls."""

    def inside(own: Any) -> Any:
        if isinstance(own, dict):
            return {key: inside(value) for key, value in own.items() if value is not None}
        return list(map(inside, own)) if isinstance(own, list) else own

    return inside(cell) if isinstance(cell, list) else cell


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    check_size(path, MAX_MEGABYTES)
    number = unpacked = 0
    try:
        with ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=256):
                if (unpacked := unpacked + batch.nbytes) > MAX_MEGABYTES * MEGABYTE:
                    raise ForelensError(f"{path} unpacks to over {MAX_MEGABYTES} MB, the limit.")
                for item in batch.to_pylist():
                    number += 1
                    yield Row.of(f"{path}, row {number}", item, map(_unpadded, item.values()))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise ForelensError(f"Cannot read {path} as Parquet: {cause}") from None
