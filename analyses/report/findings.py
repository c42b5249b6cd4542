"""How numbers are written, and what the samples show in one plain sentence."""

from functools import partial
from math import floor, log10
from typing import Any

Data = dict[str, Any]
Row = dict[str, Any]
_ROUNDING, _RARE = 5e-5, 1.95  # in points


def number(value: float | None, spec: str = ".2f") -> str:
    return "–" if value is None else format(value, spec)


def records(frame: Any) -> list[Row]:
    """A frame's rows, with None where it has no value."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def percent(value: float | None, spec: str = ".0f", beside: float | None = None) -> str:
    """A whole percentage, or with two more digits if it is within 2 points of 0 or 100.

    For an interval's end, `beside` is the estimate. The end gets more digits only if that does.
    """
    if value is None:
        return "–"
    gap, other = (100 * min(abs(x), abs(1 - abs(x))) for x in (value, beside or 0))
    if spec.endswith(".0f") and _ROUNDING < gap < _RARE and other < _RARE:
        text = format(100 * value, spec.replace(".0f", f".{min(4, 1 - floor(log10(gap)))}f"))
        return text.rstrip("0").removesuffix(".")
    return format(100 * value, spec)


def interval(row: Row, name: str, write: Any = None) -> str:
    write = write or partial(percent, beside=row.get(name))
    low, high = (
        row.get(f"{name}_{end}", row.get(end) if name == "rate" else None)
        for end in ("low", "high")
    )
    return "" if low is None else f"{write(low)} to {write(high)}"


def estimate(row: Row, name: str, spec: str = ".2f") -> str:
    """Such as "0.35 (0.16 to 0.53)"."""
    bounds = interval(row, name, partial(number, spec=spec))
    return number(row[name], spec) + (f" ({bounds})" if bounds else "")


def share(row: Row, name: str) -> str:
    bounds = interval(row, name)
    return (
        "–" if row[name] is None else f"{percent(row[name])}%" + (f" ({bounds})" if bounds else "")
    )


def points(row: Row, name: str, unit: str = " points") -> str:
    """A difference of two rates, with its sign and its interval."""
    width = (row.get(f"{name}_high") or 0) - (row.get(f"{name}_low") or 0)
    signed = partial(percent, spec="+.0f", beside=min(width / 5, 0.5))  # more digits only if narrow
    bounds = interval(row, name, signed)
    return signed(row[name]) + unit + (f" ({bounds})" if bounds else "")


def counted(counts: dict[str, int]) -> str:
    cut = f" ({counts['truncated']:,} at the token limit)" if counts["truncated"] else ""
    lost = f"{counts['unparseable']:,} unparseable, {counts['cut_off']:,} cut off"
    waiting = f", {counts['pending']:,} not graded yet" if counts.get("pending") else ""
    return f"{counts['graded']:,} graded{cut}, {lost}{waiting}"


def about_reasoning(found: Row) -> str:
    length = "" if found["length"] is None else f"{found['length']:,.0f} tokens on average; "
    empty, forced = percent(found["empty"]), percent(found["forced"])
    return f"{length}{empty}% empty, {forced}% closed by the budget"


def find(rows: list[Row], **wanted: Any) -> Row | None:
    return next((row for row in rows if all(row.get(k) == v for k, v in wanted.items())), None)


def is_mean_of_odds(data: Data) -> bool:
    """Under a scaffold a rate is the mean of the model's odds, and not a share of responses."""
    found = data.get("distribution")
    return found["from_odds"] if found else data["format"] == "scaffold"


def about_behavior(data: Data) -> str:
    found = data["distribution"]
    if found["rate"] is None:
        return "No response could be graded."
    rate, drawn = percent(found["rate"]), percent(found["ones"] / found["graded"])
    said = [
        f"The model {data['meaning']} in {found['ones']:,} of {found['graded']:,} graded "
        f"responses ({drawn}%)."
    ]
    if found["from_odds"]:
        said.append(f"The rate, {rate}%, is the mean of its odds on that answer.")
    elif rate != drawn and not found["last_round"]:
        said.append(f"The rate, {rate}%, gives each prompt the same weight.")
    if found["last_round"]:
        said.append(
            f"The rate, {rate}%, leaves out each prompt's last response: stopping on a positive "
            "would bias it."
        )
    if found["uncertain"] is not None:
        said.append(f"Its responses disagree on {percent(found['uncertain'])}% of the prompts.")
    return " ".join(said)
