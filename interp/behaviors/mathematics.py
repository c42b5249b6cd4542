"""Finding a mathematical answer in a text, and whether two such answers are equal."""

import logging
import threading
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

import regex

TIMEOUT_SECONDS = 5
_LONGEST_BOX = 2000

_BOX = regex.compile(r"\\(?:boxed|fbox)\s*(\{(?:\\.|[^{}\\]|(?1))*+\})", regex.DOTALL)
_NUMBER = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_SIGN = r"(?:(?<![\w)])[-−])?(?:\\?[$£€])?[-−]?"
_VALUE = regex.compile(
    r"\$\$(?P<math>[^$]+)\$\$|\\\((?P<math>.{1,300}?)\\\)"
    r"|\\\[\s*+(?P<math>.{1,300}?)\s*+\\\]"
    r"|(?<!\\)\$(?P<math>[^\s$](?:[^$\n]*[^\s$\\])?)\$(?![\d<])"  # not the prices "$5 or $6"
    r"|(?P<math>-?\\[dt]?frac\{[^{}]+\}\{[^{}]+\})"
    rf"|(?<![\w^])(?P<math>{_SIGN}(?:{_NUMBER})(?:(?: \d+)?/\d+|\\?%)?)"
)
_PLAIN = regex.compile(rf"{_SIGN}(?:{_NUMBER})")
_BOLD = regex.compile(r"\*\*(.+?)\*\*")
_COMMANDS = regex.compile(
    r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log"
)

logging.getLogger("math_verify").addHandler(logging.NullHandler())


def boxes(text: str) -> Iterator[tuple[int, str]]:
    """Where each \\boxed{...} starts, and what it holds."""
    for opening in regex.finditer(r"\\(?:boxed|fbox)", text):
        box = _BOX.match(text, opening.start(), opening.start() + _LONGEST_BOX)
        if box and (content := box[1][1:-1].strip()):
            yield box.start(), content


def is_mathematics(text: str) -> bool:
    """Whether a short text is a number or a formula, with no words."""
    has_words = regex.search(r"\p{L}{3}|\b\p{L}{2}[,:]? [\w$]", _COMMANDS.sub(" ", text))
    return not has_words and bool(regex.search(r"[\d\\+^=/]|\A[a-z]\Z", text))


def value_in(sentence: str) -> str | None:
    """The value that a sentence gives: one that opens it, else one in bold, else its last."""
    bare = sentence.strip(" *_`.")
    if is_mathematics(bare) and not regex.search(r"[$]|\\[(\[]|\d \p{L}", bare):
        return bare
    if "=" not in bare and (opening := _VALUE.match(bare)):
        return opening["math"]
    return last_value("\n".join(_BOLD.findall(sentence))) or last_value(sentence)


def last_value(text: str) -> str | None:
    found = [value["math"] for value in _VALUE.finditer(text)]
    return found[-1] if found else None


def spelled(value: str) -> str:
    """One spelling for a plain number: 9500 for $9,500.00. A formula stays as it is."""
    value = value.strip()
    if not _PLAIN.fullmatch(value):
        return value
    digits = format(Decimal(regex.sub(r"[^\d.]", "", value)), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return f"-{digits}" if regex.search("[-−]", value) and digits != "0" else digits


@lru_cache(maxsize=100_000)
def are_equal(target: str, value: str) -> bool:
    target, value = spelled(target), spelled(value)
    if target == value or all(regex.fullmatch(r"-?\d+", text) for text in (target, value)):
        return target == value
    if regex.fullmatch(r"-?\d+,\d\d?", target) and target.replace(",", ".") == value:
        return True  # a decimal comma; to math-verify, it separates two answers
    from math_verify import parse, verify  # slow to import, and whole numbers do without it

    # Its timeout is a signal, which only the main thread may set.
    seconds = TIMEOUT_SECONDS if threading.current_thread() is threading.main_thread() else None
    parsed = [
        parse(f"\\boxed{{{text.strip('$')}}}", parsing_timeout=seconds) for text in (target, value)
    ]
    return verify(*parsed, timeout_seconds=seconds)
