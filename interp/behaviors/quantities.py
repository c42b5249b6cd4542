"""Whether two mathematical answers are equal.

Numbers, times and units are compared here. Formulas go to math-verify, which by itself rounds
to six decimal places, drops every word and takes a time for a ratio.
"""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

import regex

TIMEOUT_SECONDS = 5
SIGNIFICANT_DIGITS = 6  # to which a decimal must match a formula, as 0.333333 does 1/3

NUMBER = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
SIGN = r"(?:(?<![\w)])[-−])?(?:\\?[$£€])?[-−]?"
POWER = (
    r"[eE](?P<power>[-+−]?\d{1,3})(?!\d)|\h*(?:[×x*·⋅]|\\times|\\cdot)\h*10"
    r"(?:\^[{(]?(?P<power>[-+−]?\d{1,3})(?!\d)[})]?|(?P<power>[⁻⁺]?[⁰¹²³⁴-⁹]{1,3}))"
)
CLOCK = r"(?:[01]?\d|2[0-4])(?::[0-5]\d){1,2}(?!\d)"
# A date, a score or a row of numbers, which is no sum to work out.
SEQUENCE = regex.compile(r"\d+([-/.])\d+\1\d+|\d+-\d+|(?!\d{1,3}(?: \d{3})+\Z)\d+(?: \d+)+")

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_UNITS = [
    "mm|millimet(?:er|re)s?",
    "cm|centimet(?:er|re)s?",
    "m|met(?:er|re)s?",
    "km|kilomet(?:er|re)s?",
    "inch(?:es)?",
    "ft|foot|feet",
    "yd|yards?",
    "mi|miles?",
    "mg|milligrams?",
    "g|grams?",
    "kg|kilograms?",
    "oz|ounces?",
    "lbs?|pounds?",
    "ml|millilit(?:er|re)s?",
    "l|lit(?:er|re)s?",
    "s|secs?|seconds?",
    "mins?|minutes?",
    "h|hrs?|hours?",
    "days?",
    "weeks?",
    "months?",
    "years?",
    "cents?",
    "dollars?",
    "a\\.?m\\.?",
    "p\\.?m\\.?",
    "bce?",
    "ad|ce",
    "north",
    "south",
    "east",
    "west",
    "left",
    "right",
    "clockwise",
    "(?:counter|anti)-?clockwise",
]
MEASURE = rf"(?i:(?<![\d}}](?=\w\b))(?:{'|'.join([*_SCALES, *_UNITS])}))"

_PLAIN = regex.compile(rf"(?P<sign>{SIGN})(?P<digits>{NUMBER}|\d{{1,3}}(?: \d{{3}})+)(?:{POWER})?")
_SPACE = r"(?:\s|~|\\[ ,;!])"
_WORDS = regex.compile(  # those that end a value
    rf"(?<=[^\s~]){_SPACE}*(?:\\(?:text\w*|mathrm|mbox)\{{[^{{}}\d]*\}}{_SPACE}*|{MEASURE}\h*)+\Z"
)
_EXPONENT_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺−", "0123456789-+-")

logging.getLogger("math_verify").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class _Quantity:
    amount: str  # a plain number has one spelling
    units: frozenset[str]

    @staticmethod
    def of(value: str) -> "_Quantity":
        value = regex.sub(r"\A\\text\w*\{([^{}]*)\}\Z", r"\1", value.strip())
        ending = _WORDS.search(value) if regex.search(r"\d", value) else None
        amount = value[: ending.start()] if ending else value
        words = regex.findall(r"(?<![\\\w])[a-z][a-z.-]*", ending[0].lower()) if ending else []
        units = frozenset(
            u for u in _UNITS for word in words if regex.fullmatch(rf"(?:{u})\.?", word)
        )
        scale = sum(_SCALES.get(word, 0) for word in words)
        if plain := _PLAIN.fullmatch(amount):
            scale += int((plain["power"] or "0").translate(_EXPONENT_DIGITS))
            sign = "-" * bool(regex.search("[-−]", plain["sign"]))
            digits = format(Decimal(regex.sub(r"[^\d.]", "", plain["digits"]) + f"e{scale}"), "f")
            digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
            return _Quantity(digits if digits == "0" else sign + digits, units)
        return _Quantity(f"({amount}) \\times 10^{{{scale}}}" if scale else amount, units)

    @property
    def time_of_day(self) -> tuple[int, ...] | None:
        """Hours, minutes and seconds, on a clock of 24 hours if it says a.m. or p.m."""
        am, pm = (any(unit.startswith(rf"{x}\.") for unit in self.units) for x in "ap")
        if not regex.fullmatch(rf"{CLOCK}|\d\d?" if am or pm else CLOCK, self.amount):
            return None
        hours, *rest = map(int, self.amount.split(":"))
        return (hours % 12 + 12 * pm if am or pm else hours, *rest, 0, 0)[:3]


def spelled(value: str) -> str:
    """One spelling for a plain number: 9500 for $9,500.00. A formula stays as it is."""
    amount = _Quantity.of(value).amount
    return amount if _PLAIN.fullmatch(amount) else value.strip()


@lru_cache(maxsize=100_000)
def are_equal(target: str, value: str) -> bool | None:
    """None where it would take a conversion between units to tell."""
    wanted, given = _Quantity.of(target), _Quantity.of(value)
    times = wanted.time_of_day, given.time_of_day
    other_units = not (wanted.units <= given.units or given.units <= wanted.units)
    if all(times):
        return times[0] == times[1] or (wanted.amount == given.amount and not other_units)
    equal = _same_amount(wanted.amount, given.amount)
    return (False if equal else None) if other_units else equal


def _same_amount(target: str, value: str) -> bool:
    both = target, value
    if target == value or all(map(_PLAIN.fullmatch, both)) or SEQUENCE.fullmatch(value):
        return target == value or (all(map(_PLAIN.fullmatch, both)) and _are_close(*both))
    if regex.fullmatch(r"-?\d+,\d\d?", target) and target.replace(",", ".") == value:
        return True  # a decimal comma; to math-verify, it separates two answers
    bases = [regex.fullmatch(r"[\dA-F.]+_\{?(\d+)\}?", text) for text in both]
    if bases[0] and bases[1] and bases[0][1] != bases[1][1]:
        return False
    if all(regex.fullmatch(r"-?\d+(?:, ?-?\d+)+", text) for text in both):  # its sets lose repeats
        return sorted(regex.findall(r"-?\d+", target)) == sorted(regex.findall(r"-?\d+", value))
    return _same_formula(target, value)


def _are_close(target: str, value: str) -> bool:
    """A long decimal, such as 0.30000000000000004, is a rounded one."""
    is_rounded = any(regex.search(rf"\.\d{{{SIGNIFICANT_DIGITS}}}", x) for x in (target, value))
    gap = abs(Decimal(target) - Decimal(value))
    return is_rounded and gap * 10**SIGNIFICANT_DIGITS <= abs(Decimal(target))


def _same_formula(target: str, value: str) -> bool:
    from math_verify import LatexExtractionConfig, parse, verify  # slow to import
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    # Its timeout is a signal, which only the main thread may set.
    seconds = TIMEOUT_SECONDS if threading.current_thread() is threading.main_thread() else None
    config = LatexExtractionConfig()
    if regex.search(r"(?<![\\a-zA-Z])[a-zA-Z]\Z", target):  # it would take the t of 2t for a unit
        config = replace(
            config, normalization_config=replace(config.normalization_config, units=False)
        )
    parsed = [
        parse(f"\\boxed{{{text.strip('$')}}}", [config], parsing_timeout=seconds)
        for text in (target, value)
    ]
    try:
        places = max(map(timeout(seconds)(_leading_zeros), (*parsed[0], *parsed[1])), default=0)
    except TimeoutException:  # such as a tower of powers
        return False
    precision = {
        "float_rounding": SIGNIFICANT_DIGITS + places,
        "numeric_precision": 15 + 2 * places,
    }
    return verify(*parsed, **precision, allow_set_relation_comp=True, timeout_seconds=seconds)


def _leading_zeros(formula: Any) -> int:
    """After the point, in the smallest number that it holds."""
    if getattr(formula, "is_number", False):
        with suppress(ArithmeticError, TypeError, ValueError):
            return max(0, -math.floor(math.log10(abs(complex(formula.doit())))) - 1)
    return max(map(_leading_zeros, getattr(formula, "args", ())), default=0)
