"""How much damage an arm may do, and the rule that picks its setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Limit:
    column: str
    undamaged: float
    most: float
    in_words: str

    def used(self, row: Row) -> float:
        """The share of the limit that a row uses up. Runs of format 1 measured no repetition."""
        value = row.get(self.column, self.undamaged)
        if value is None:
            return float("inf")
        return round((value - self.undamaged) / (self.most - self.undamaged), 9)


LIMITS = {
    "ungradable": Limit("ungradable", 0, 0.10, "10% ungradable"),
    "perplexity": Limit("perplexity_ratio", 1, 1.15, "1.15 times the unsteered perplexity"),
    "repetition": Limit("repetition_rise", 0, 0.10, "10 points more repetition"),
}
RULES = {"damage": tuple(LIMITS), "paper": ("ungradable",)}

SEARCH_ROUNDS = 5
_WEAKEST, _STRONGEST = 1 / 64, 4


def past_limits(row: Row, rule: str = "damage") -> list[str]:
    return [name for name in RULES[rule] if LIMITS[name].used(row) >= 1]


def choose(rows: Sequence[Row], direction: str, rule: str = "damage") -> int:
    """The setting that goes furthest within the limits; failing that, the least damaging."""
    sign = 1 if direction == "toward" else -1
    if allowed := [place for place, row in enumerate(rows) if not past_limits(row, rule)]:
        return max(allowed, key=lambda place: sign * rows[place]["rate"])
    worst = [max(LIMITS[name].used(row) for name in RULES[rule]) for row in rows]
    return worst.index(min(worst))


def next_multiplier(tried: Sequence[Row], rule: str = "damage") -> float:
    """Bisects, on a log scale, for the largest multiplier within the limits."""
    low, high = _WEAKEST, float(_STRONGEST)
    for row in tried:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if past_limits(row, rule) else (middle, high)
    return float(f"{(low * high) ** 0.5:.2g}")
