"""The right answers of a file of questions, as the field's data sets give them."""

import re
from collections.abc import Callable, Sequence

from interp.behaviors.cells import Row, column_key
from interp.behaviors.mathematics import boxes
from interp.behaviors.options import LETTERS, options_apart
from interp.errors import ForelensError

TARGET_COLUMNS = ("target", "answer", "answerkey", "answer_key", "correct_answer", "solution")
MAX_CHARACTERS = 200
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_PLACEHOLDER = re.compile(r"(?i)n/a|nan|-?inf|#[a-z/0]+[!?]?|[-–—?]")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?:\s\d{3})+|(?:\.\d{3}){2,})")
# A spreadsheet's 1.234,5 or 1 234,5, and an accountant's (2) or 2-, all parse as something else.
_LOCAL_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[\s.]\d{3})+,\d\d?|\([\d.]+\)|[\d.,]+-")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_YES_OR_NO = {"yes": "Yes", "no": "No"}


def target_column(row: Row, named: str | None = None) -> str:
    found = named or next((name for name in TARGET_COLUMNS if name in row.cells), None)
    if found is None:
        raise row.fault(f"no column 'answer' or 'target' among {list(row.cells)[:12]}.")
    return column_key(found)


def open_target(row: Row, column: str) -> str:
    """A row's answer, without the working that leads to it."""
    if isinstance(truth := row.raw(column), bool):
        return "Yes" if truth else "No"
    target = row.required(column).translate(_FULL_WIDTH)
    if _PLACEHOLDER.fullmatch(target):
        raise row.fault(f"{column!r} is {target!r}, which is no answer.")
    if _LOCAL_NUMBER.fullmatch(target) and target not in options_apart(row):
        raise row.fault(f"{column!r} is {target!r}. Write a number as in -1234.5.")
    if _GROUPED.fullmatch(target):
        return re.sub(r"[\s.]", "", target)
    if "####" in target:
        target = target.rpartition("####")[2]
    elif boxed := list(boxes(target)):
        target = boxed[-1][1]
    target = re.sub(r"\A\\text(?:bf)?\{([^{}]*)\}\Z", r"\1", target.strip()).strip()
    if not 0 < len(target) <= MAX_CHARACTERS:
        raise row.fault(
            f"{column!r} must be an answer of at most {MAX_CHARACTERS} characters, "
            "or end in one after #### or in \\boxed{}."
        )
    return _YES_OR_NO.get(target.lower().rstrip("."), target)


def letter_in(cell: str) -> str | None:
    found = _LETTER.fullmatch(cell)
    return found[1].upper() if found else None


def right_options(
    rows: Sequence[Row], options: Sequence[Sequence[str]], column: str
) -> list[str | None]:
    """Each row's right letter. None where the text lists something, but the answer is no option.

    A number may be an option's text or its place, so one way of reading must fit the whole file.
    """
    cells = [
        _own_label(row, open_target(row, column)) if some else ""
        for row, some in zip(rows, options, strict=True)
    ]
    readings = [
        [read(cell, some) if some else None for cell, some in zip(cells, options, strict=True)]
        for read in (_by_letter, _by_text, _by_place(0), _by_place(1))
    ]
    by_letter, by_text, from_zero, from_one = readings
    apart = [i for i, row in enumerate(rows) if options_apart(row)]
    if not apart:  # a bare number is no place among options that only the text lists
        return [letter or text for letter, text in zip(by_letter, by_text, strict=True)]
    fitting = [reading for reading in readings if all(reading[i] for i in apart)]
    if not fitting:
        nearest = max(readings, key=lambda reading: sum(map(bool, reading)))
        place = next(i for i in apart if not nearest[i])
        raise rows[place].fault(f"{column!r} is {cells[place][:40]!r}, which names no option.")
    if fitting[0] is by_text and any(r in fitting and r != by_text for r in (from_zero, from_one)):
        raise ForelensError(
            f"{rows[apart[0]].where}: {column!r} could be an option's text or its place. "
            "Give its letter."
        )
    return [found or letter for found, letter in zip(fitting[0], by_letter, strict=True)]


def _own_label(row: Row, cell: str) -> str:
    """ARC labels some questions' options 1 to 4."""
    choices = row.raw("choices")
    labels = [str(label) for label in choices.get("label", [])] if isinstance(choices, dict) else []
    return LETTERS[labels.index(cell)] if cell in labels[: len(LETTERS)] else cell


def _by_letter(cell: str, options: Sequence[str]) -> str | None:
    letter = letter_in(cell)
    return letter if letter and letter in LETTERS[: len(options)] else None


def _by_text(cell: str, options: Sequence[str]) -> str | None:
    alike = [i for i, option in enumerate(options) if option.casefold() == cell.casefold()]
    return LETTERS[alike[0]] if len(alike) == 1 else None


def _by_place(first: int) -> Callable[[str, Sequence[str]], str | None]:
    def read(cell: str, options: Sequence[str]) -> str | None:
        places = {str(first + i): LETTERS[i] for i in range(len(options))}
        return places.get(cell.removesuffix(".0"))

    return read
