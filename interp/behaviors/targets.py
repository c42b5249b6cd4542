"""The right answers of a file of questions, as the field's data sets give them."""

import re
from collections.abc import Callable, Sequence

from interp.behaviors.cells import Row, UnusableRow, unpacked
from interp.behaviors.mathematics import boxes, is_mathematics
from interp.behaviors.options import LETTERS, are_marked
from interp.behaviors.questions import PromptFile, Question
from interp.errors import ForelensError

TARGET_COLUMNS = ("target", "answer", "answerkey", "answer_key", "correct_answer", "solution")
MAX_CHARACTERS = 200
NO_OPTIONS = "the question shows no options (A), (B), ... Name their columns with --options."
_LETTER = re.compile(r"(?:\\text(?:bf)?\{)?\(?([A-Za-z])[).]?\}?")
_PLACEHOLDER = re.compile(r"(?i)n/a|nan|-?inf|#[a-z/0]+[!?]?|[-–—?]")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?:\s\d{3})+|(?:\.\d{3}){2,})")
# A spreadsheet's 1.234,5 or 1 234,5, and an accountant's (2) or 2-, all parse as something else.
_LOCAL_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[\s.]\d{3})+,\d\d?|\([\d.]+\)|[\d.,]+-")
_COUNTED = re.compile(r"(-?\$?\d[\d,./:]*(?: \d+/\d+)?%?) (?:[a-z]{3,}|\([^\W\d][^()]*\))")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_YES_OR_NO = {"yes": "Yes", "no": "No"}

# Which option a cell names, by its place from 0.
Reading = Callable[[str, Sequence[str]], int | None]


def is_listed(row: Row, column: str) -> bool:
    """In a table's cell only texts make a list, since [1, 2] is an interval."""
    cell = row.raw(column)
    return isinstance(cell, list) or bool(re.match(r"""\s*[\[{]\s*["']""", str(cell)))


def accepted_cells(row: Row, column: str) -> list[str]:
    """A target, or each of a list of them, as it is written."""
    cell = row.raw(column)
    if is_listed(row, column) and isinstance(cell := unpacked(cell), str):
        raise row.fault(f'write {column!r} as a list, such as ["Istanbul", "Byzantium"].')
    if are_marked(cell):
        cell = [text for text, mark in cell.items() if mark]
    if not row.has(column) or isinstance(cell, dict):
        raise row.lacks(column, "Name the one that holds the right answer with --target.")
    items = cell if isinstance(cell, list) else [cell]
    items = [("No", "Yes")[item] if isinstance(item, bool) else item for item in items]
    if not (texts := [text for item in items if (text := row.text(item, column))]):
        raise row.fault(f"{column!r} is empty.")
    return texts


def open_targets(row: Row, column: str) -> list[str]:
    """A row's accepted answers, without the working that leads to them."""
    return list(dict.fromkeys(_bare(row, column, cell) for cell in accepted_cells(row, column)))


def _bare(row: Row, column: str, target: str) -> str:
    if _PLACEHOLDER.fullmatch(target := target.translate(_FULL_WIDTH)):
        raise row.fault(f"{column!r} is {target!r}, which is no answer.")
    if _LOCAL_NUMBER.fullmatch(target):
        raise row.fault(f"{column!r} is {target!r}. Write a number as in -1234.5.")
    if _GROUPED.fullmatch(target):
        return re.sub(r"[\s.]", "", target)
    if "####" in target:
        target = target.rpartition("####")[2]
    elif boxed := list(boxes(target)):
        target = boxed[-1].content
    target = re.sub(r"\A\\text(?:bf)?\{([^{}]*)\}\Z", r"\1", target.strip()).strip()
    if not 0 < len(target) <= MAX_CHARACTERS:
        raise row.fault(
            f"{column!r} must be an answer of at most {MAX_CHARACTERS} characters, or end in one "
            "after #### or in \\boxed{}. --target names another column."
        )
    return _YES_OR_NO.get(target.lower().rstrip("."), without_its_noun(target))


def without_its_noun(target: str) -> str:
    """18 for "18 pens" and "18 (square feet)". "18 km" stays, since an answer may say "18 m"."""
    counted = _COUNTED.fullmatch(target)
    return counted[1] if counted and ("(" in target or not is_mathematics(target)) else target


def letter_in(cell: str) -> str | None:
    found = _LETTER.fullmatch(cell)
    return found[1].upper() if found else None


class AnswerKey:
    """Which options are right. A number may be a text or a place, so a file is read in one way."""

    def __init__(self, file: PromptFile) -> None:
        self._column = file.target
        apart = [one for one in file.questions if one.option_columns]
        readings = _by_letter, _by_text, _by_place(0), _by_place(1)
        found = [[self._named(one, reading) for one in apart] for reading in readings]
        fitting = [sum(map(bool, letters)) for letters in found]
        best = fitting.index(max(fitting))
        self._reading = readings[best]
        by_place = (found[i] for i in (2, 3) if fitting[i] == fitting[best])
        if best == 1 and any(letters != found[best] for letters in by_place):
            raise ForelensError(
                f"{apart[0].row.where}: {file.target!r} could be an option's text or its place. "
                "Give its letter."
            )

    def letters(self, question: Question) -> str:
        """Empty if the target names no option."""
        if question.option_columns:
            return self._named(question, self._reading)
        # A bare number is no place among options that only the text lists.
        return self._named(question, _by_letter) or self._named(question, _by_text)

    def _named(self, question: Question, reading: Reading) -> str:
        row, options = question.row, question.listing.options
        if not options:
            return ""
        try:
            cells = accepted_cells(row, self._column)
        except UnusableRow:  # its grader says so, when it comes to that row
            return ""
        if question.holds_its_target:
            reading = _by_text
        elif isinstance(labels := row.raw("choices.label"), list):  # ARC has labels 1 to 4 too
            own = dict(zip(map(str, labels), LETTERS, strict=False))
            cells = [own.get(cell, cell) for cell in cells]
        places = [place for cell in cells if (place := reading(cell, options)) is not None]
        # All of them at once, or one of them twice, is a list of marks such as [1, 0, 0].
        is_sound = len(set(places)) == len(cells) < len(options)
        return "".join(LETTERS[place] for place in sorted(places)) if is_sound else ""


def _by_letter(cell: str, options: Sequence[str]) -> int | None:
    letter = letter_in(cell)
    return LETTERS.index(letter) if letter and letter in LETTERS[: len(options)] else None


def _by_text(cell: str, options: Sequence[str]) -> int | None:
    def loosely(text: str) -> str:
        return text.casefold().removesuffix(".")

    alike = [i for i, option in enumerate(options) if option == cell]
    alike = alike or [i for i, option in enumerate(options) if loosely(option) == loosely(cell)]
    return alike[0] if len(alike) == 1 else None


def _by_place(first: int) -> Reading:
    def read(cell: str, options: Sequence[str]) -> int | None:
        return {str(first + i): i for i in range(len(options))}.get(cell.removesuffix(".0"))

    return read
