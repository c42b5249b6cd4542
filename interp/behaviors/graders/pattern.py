"""A user's regular expression, kept from running away."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated, Literal

import regex
from pydantic import AfterValidator, StringConstraints

from interp.behaviors.graders.base import UNCLEAR, BaseGrader, Stated
from interp.behaviors.types import Grade
from interp.errors import ForelensError
from interp.text.prompt import Prompt

TIMEOUT_SECONDS = 2.0
MAX_UNROLLED = 100_000
_LOOKS_AHEAD = regex.compile(r"\(\?[=!]|(?<!\\)\$|\\[Zz]")


def _unrolled_size(pattern: str) -> int:
    """An upper bound on the copies that compiling makes, which no timeout covers."""
    counts = [int(count) + 1 for count in regex.findall(r"\{(\d+)", pattern)]
    return math.prod(counts) * 2 ** len(regex.findall(r"\)\+", pattern))


def _compilable(pattern: str) -> str:
    if regex.search(r"\(\?[\w-]*x|\(\?#", pattern):  # either could hide a count from the bound
        raise ValueError("comments and the verbose flag are not supported")
    if _unrolled_size(pattern) > MAX_UNROLLED:
        raise ValueError(f"its repeats multiply to over {MAX_UNROLLED:,}")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return pattern


Pattern = Annotated[
    str, StringConstraints(min_length=1, max_length=2000), AfterValidator(_compilable)
]


def matches_whole(pattern: str, text: str) -> bool:
    return _position(rf"(?s)\A(?:{pattern})\Z", text) == 0


def _position(pattern: str, answer: str, *, partial: bool = False) -> float:
    """With `partial`, of the first match that more text could complete."""
    try:
        match = regex.search(pattern, answer, partial=partial, timeout=TIMEOUT_SECONDS)
    except (TimeoutError, MemoryError):
        # Not ungradable: that would make a grade depend on how busy the machine is.
        raise ForelensError(
            f"The pattern {pattern[:80]!r} ran out of time or memory on one answer. Simplify it."
        ) from None
    return match.start() if match else math.inf


class RegexGrader(BaseGrader):
    """1 if `pattern` is found, else 0.

    With `against`, the earlier match decides; neither, or both at one place, is ungradable.
    """

    kind: Literal["regex"] = "regex"
    pattern: Pattern
    against: Pattern | None = None

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        found_at = _position(self.pattern, answer)
        if self.against is None:
            return int(found_at < math.inf)
        against_at = _position(self.against, answer)
        return None if found_at == against_at else int(found_at < against_at)

    def stands(self, prompt: Prompt, cut_off_answer: str) -> bool:
        """It has matched, and nothing that comes later could undo or precede that."""
        patterns = list(filter(None, (self.pattern, self.against)))
        if any(_LOOKS_AHEAD.search(pattern) for pattern in patterns):
            return False
        texts = cut_off_answer, cut_off_answer + "x"  # a word may go on
        found = [max(_position(pattern, text) for text in texts) for pattern in patterns]
        others = (one for one, at in zip(patterns, found, strict=True) if at > min(found))
        begun = (_position(other, cut_off_answer, partial=True) for other in others)
        return min(found) < min(begun, default=math.inf)

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        patterns = filter(None, (self.pattern, self.against))
        return any(_position(pattern, sentences_so_far) < math.inf for pattern in patterns)

    def statements(self, prompt: Prompt, sentences: Sequence[str]) -> Iterator[Stated]:
        """A pattern may span any length, so each try reads all the text so far."""
        for so_far in accumulate(sentences):
            if self.is_stated(prompt, so_far):
                grade = self.grade_one(prompt, so_far)
                yield UNCLEAR if grade is None else grade
                return
            yield None
