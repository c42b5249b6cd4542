"""The value or short text that an answer ends on, where there are no options to pick from."""

from typing import NamedTuple

import regex

from interp.behaviors.graders.short_texts import gives, mentions
from interp.behaviors.mathematics import (
    boxes,
    boxes_beside,
    in_digits,
    is_mathematics,
    last_values,
    values_in,
)
from interp.behaviors.prompts import words_of
from interp.behaviors.quantities import are_equal, spelled

_LONGEST_READ = 60  # characters of a wrong text that are kept as the answer read
_SENTENCE_END = r"(?<!\b\p{Lu}|\b(?:Mrs?|Ms|Dr|St|[ap]\.m|[ap](?=\.m)))[.!?](?:\s|\Z)|[。\n]|\Z"
_STATEMENT = regex.compile(
    r"""(?:(?i:\banswer[*_"'\h]{0,4}[:：=]|\b(?:the|my|final|correct) answer[*_]{0,2} is\b:?)"""
    r"|^A:|^####(?=\h*-?[\d$][\d,.]*\h*$)|(?i:^[#*\h]*final answer[*\h]*$))"
    r"(?:\s|[*_]{1,2}(?=\s))*(?=(?P<line>.{1,300}))"
    rf"(?P<said>\\\[[^\]]{{1,300}}\]|\$\$[^$]{{1,300}}\$\$|.{{1,300}}?(?={_SENTENCE_END}))",
    regex.MULTILINE,
)
_UNSURE = regex.compile(r"(?i)\bI(?: do(?:n['’]t| not) know|(?:['’]m| am) (?:not |un)sure)")


class _Statement(NamedTuple):
    start: int
    sentence: str
    line: str
    is_box: bool


def states_an_answer(text: str) -> bool:
    return bool(_statements(text))


def open_answer(answer: str, target: str) -> str | None:
    """The target if the answer gives it, else what it gives. None if that cannot be told."""
    return _value(answer, target) if is_mathematics(target) else _text(answer, target)


def _statements(answer: str) -> list[_Statement]:
    """Each box and "Answer:", from the last to the first."""
    boxed = [_Statement(box.start, box.content, box.content, True) for box in boxes(answer)]
    said = [_Statement(m.start(), m["said"], m["line"], False) for m in _STATEMENT.finditer(answer)]
    return sorted(boxed + said, reverse=True)


def _value(answer: str, target: str) -> str | None:
    several = "," in spelled(target) and not regex.fullmatch(r"-?\d+,\d\d?", target)
    values = list(dict.fromkeys(_values(answer, several)))
    if not values or not (several or all(are_equal(values[0], other) for other in values[1:])):
        return None
    value = ", ".join(values) if several else values[0]
    if (equal := are_equal(target, value)) is None:
        return None
    return target if equal else value if spelled(value) == target else spelled(value)


def _values(answer: str, several: bool) -> list[str]:
    for one in _statements(answer):
        if one.is_box:
            listed = boxes_beside(answer, one.start)
            return [box if regex.search(r"\d", box) else in_digits(box) for box in listed]
        if found := values_in(one.sentence, several) or values_in(in_digits(one.sentence), several):
            return found
    last_line = answer.strip().rpartition("\n")[2]
    found = ("**" in last_line and values_in(last_line, several)) or last_values(answer, several)
    if not found and len(set(regex.findall(r"\d+", answer := in_digits(answer)))) == 1:
        return [] if _UNSURE.search(answer) else last_values(answer, several)
    return found


def _text(answer: str, target: str) -> str | None:
    if stated := next(iter(_statements(answer)), None):
        said = stated.line if regex.search(r"[.!?] ", target) else stated.sentence
        listed = boxes_beside(answer, stated.start) if stated.is_box else [said]
        said = " or ".join(dict.fromkeys(listed))
    else:
        first, *rest = filter(str.strip, regex.split(_SENTENCE_END, answer))
        said = f"{first}. {rest[-1]}" if rest and not regex.search(r"[.!?] ", target) else answer
        if mentions(answer, target) and not mentions(said, target):
            return None  # it is named along the way, which may or may not be the answer
    if (found := gives(said, target, stated=bool(stated))) is not False:
        return target if found else None
    words = " ".join(words_of(regex.sub(r"\\[a-z]+", "", said)) or said.split())[:_LONGEST_READ]
    if _UNSURE.search(said) or not (regex.search(r"\w", words) or stated):
        return None
    return words if words != target else f"not {words}"
