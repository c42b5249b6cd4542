"""Whether a full stop after a digit or a lone letter ends a sentence, as in "So x = 5."."""

import re

LOOK_BACK = 1000  # characters in which a decimal number makes another one likely

_NUMBER = re.compile(r"[\d.,]*\d$")
_DECIMAL = re.compile(r"\.\d")
_MATHEMATICS = re.compile(r"[=+×^\\<>≤≥]|\d ?[-*/] ?\d")
# Prices, estimates and quotients tend to have decimals.
_INEXACT = re.compile(
    r"(?:[$€£≈~]|approx|about|approximately|roughly|around|(?:[/÷%]|frac|sqrt)[^=]*(?:=|is)) ?-?$"
)
_OPTION = re.compile(r"\w[,:]? [A-D]$")
# "e" and "i" begin e.g. and i.e., and after a number "a" and "p" begin a time of day.
_VARIABLE = re.compile(r"(?:\w,? |[-+=*/^_] ?)(?![ei])(?:[b-oq-z]|(?<!\d )[ap])$")


def ends_after_digit_or_letter(text: str, start: int) -> bool:
    """`text` ends with that full stop, and its last sentence begins at `start`."""
    sentence = text[start:-1]
    if sentence.rfind("{") > sentence.rfind("}") or sentence.rfind("[") > sentence.rfind("]"):
        return False
    if number := _NUMBER.search(sentence, max(0, len(sentence) - 40)):
        earlier = text[: -1 - len(number[0])][-LOOK_BACK:]
        return _number_is_whole(number[0], sentence[: number.start()], earlier)
    return bool(_VARIABLE.search(sentence) or _OPTION.search(sentence))


def _number_is_whole(number: str, lead: str, earlier: str) -> bool:
    if not re.search(r"[^\W\d_]|=", lead):
        return False  # it numbers an item of a list
    if _DECIMAL.search(number):
        # It has had its decimal point, unless it is a version or an address.
        return number.count(".") == 1 and not re.search(r"(?:[vV]|ersion |ython )$", lead)
    if number == "0" or _INEXACT.search(lead) or (number == "1" and lead.endswith("/ ")):
        return False
    # For each time that it was written before, the start of its decimals, if it had any.
    before = re.findall(rf"(?<![\d.,]){re.escape(number)}(?!,?\d)(\.\d)?", earlier)
    always_whole = bool(before) and not any(before)
    if _DECIMAL.search(earlier):
        return always_whole and len(number) > 2
    return always_whole or bool(_MATHEMATICS.search(lead))
