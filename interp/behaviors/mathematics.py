"""Finding the mathematical answers in a text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex
from text_to_num import alpha2digit

from interp.behaviors.quantities import CLOCK, MEASURE, NUMBER, POWER, SEQUENCE, SIGN

_LONGEST_BOX = 2000

_BOX = regex.compile(r"\\(?:boxed|fbox)\s*(\{(?:\\.|[^{}\\]|(?1))*+\})", regex.DOTALL)
_VALUE = regex.compile(
    r"(?:\$\$(?P<math>[^$]+)\$\$|\\\((?P<math>.{1,300}?)\\\)"
    r"|\\\[\s*+(?P<math>.{1,300}?)\s*+\\\]"
    r"|(?<!\\)\$(?P<math>[^\s$](?:[^$\n]*[^\s$\\])?)\$(?![\d<])"  # not the prices "$5 or $6"
    r"|(?P<math>-?\\[dt]?frac\{[^{}]+\}\{[^{}]+\})"
    rf"|(?<![\w^])(?P<math>{CLOCK}|{SIGN}(?:{NUMBER})(?:{POWER}|(?: \d+)?/\d+|\\?%)?))"
    rf"(?P<measure>(?:\h?(?:{MEASURE})(?!\w))*)"
)
_BOLD = regex.compile(r"\*\*(.+?)\*\*")
_COMMANDS = regex.compile(
    r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log"
    rf"|(?<=\d)(?:\h?(?:{MEASURE})(?!\w))+"
)
_AROUND = r"(?:[\s$*]|\\[()\[\],; ]|\\q?quad|\\text\{|\})*+"
_OR = regex.compile(rf"{_AROUND},?{_AROUND}or{_AROUND}(?:(?:maybe|perhaps|possibly) )?(?:\w *= *)?")
_LISTED = regex.compile(rf"{_OR.pattern}|{_AROUND}(?:[,;]|,?{_AROUND}and){_AROUND}(?:\w *= *)?")


class Found(NamedTuple):
    start: int
    end: int
    content: str


def boxes(text: str) -> Iterator[Found]:
    for opening in regex.finditer(r"\\(?:boxed|fbox)", text):
        box = _BOX.match(text, opening.start(), opening.start() + _LONGEST_BOX)
        if box and (content := box[1][1:-1].strip()):
            yield Found(box.start(), box.end(), content)


def boxes_beside(text: str, start: int) -> list[str]:
    """What the box at `start` holds, with those that are listed beside it."""
    found = list(boxes(text))
    return _run(text, found, [box.start for box in found].index(start), _LISTED)


def is_mathematics(text: str) -> bool:
    """Whether a short text is a number or a formula, with no words but a unit."""
    has_words = regex.search(r"\p{L}{3}|\b\p{L}{2}[,:]? [\w$]", _COMMANDS.sub(" ", text))
    is_formula = regex.search(r"[\d\\^=/]|\+ ?[\w(]|\A[a-z]\Z", text) and not SEQUENCE.fullmatch(
        text
    )
    return bool(is_formula) and not has_words


def values_in(sentence: str, several: bool) -> list[str]:
    """The value that opens a sentence, else one in bold, else its last; with its alternatives.

    If `several` are sought, also those that are listed beside it.
    """
    bare = sentence.strip(" *_`.")
    if is_mathematics(bare) and not regex.search(r"[$]|\\[(\[]|\d \p{L}", bare):
        return [bare]
    if "=" not in bare and _VALUE.match(bare):
        return _values(bare, 0, several)
    bold = _values("\n".join(_BOLD.findall(sentence)), -1, several)
    last = _values(sentence, -1, several)
    return last if set(bold) <= set(last) else bold


def last_values(text: str, several: bool) -> list[str]:
    return _values(text, -1, several)


def in_digits(text: str) -> str:
    """With English numbers in words as digits. A "one" among other words is seldom a number."""
    if len(text.split()) > 2:
        text = regex.sub(r"(?i)(?<!-|\w and )\bone\b(?! hundred| thousand| \w+illion)", "a", text)
    return regex.sub(r"\d+(?:st|nd|rd|th)s?\b", "", alpha2digit(text, "en", 0))


def _values(text: str, place: int, several: bool) -> list[str]:
    found = [Found(m.start(), m.end(), m["math"] + m["measure"]) for m in _VALUE.finditer(text)]
    return _run(text, found, place % len(found), _LISTED if several else _OR) if found else []


def _run(text: str, found: Sequence[Found], place: int, joiner: regex.Pattern) -> list[str]:
    def is_joined_to_next(i: int) -> bool:
        return bool(joiner.fullmatch(text, found[i].end, max(found[i].end, found[i + 1].start)))

    first = last = place
    while first > 0 and is_joined_to_next(first - 1):
        first -= 1
    while last + 1 < len(found) and is_joined_to_next(last):
        last += 1
    return [one.content for one in found[first : last + 1]]
