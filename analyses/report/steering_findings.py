"""What the steering comparison shows, in plain sentences."""

from analyses.arms.limits import LIMITS, past_limits
from analyses.arms.table import ARMS
from analyses.report.findings import Data, Row, find, percent, points

# Beyond the unsteered model, in shares of the responses and of its reasoning's length.
_NOTABLE_SHARE, _NOTABLE_LENGTH = 0.10, 0.25


def spread(data: Data, method: str) -> float | None:
    if paired := find(data.get("steering_spreads", []), method=method):
        return paired["spread"]
    toward, away = (find(data["steering"], method=method, direction=d) for d in ("toward", "away"))
    if not toward or not away or None in (toward["rate"], away["rate"]):
        return None
    return toward["rate"] - away["rate"]


def about_steering(data: Data) -> str:
    named = {name for arm in ARMS if arm.rivals for name in (arm.method, *arm.rivals)}
    spreads = [
        f"{percent(own)} for {_marked(data, arm.method)}"
        for arm in ARMS
        if arm.method in named and (own := spread(data, arm.method)) is not None
    ]
    if not spreads:
        return "Rates are means of per-prompt means, with 95% intervals over prompts."
    moved = any(_beyond_noise(row, "difference") for row in data["steering"])
    caveat = "" if moved else "; no arm differs from unsteered beyond noise"
    return f"Points from away to toward: {', '.join(spreads)}{caveat}. {about_leads(data)}".strip()


def about_leads(data: Data) -> str:
    """Which method went further, where a paired interval says so."""
    sentences, rows = [], data.get("steering_leads", [])
    for arm in ARMS:
        found = (find(rows, method=rival, against=arm.method) for rival in arm.rivals)
        if (row := next(filter(None, found), None)) and row["lead"] is not None:
            sentences.append(_lead_in_words(data, row))
    return " ".join(sentences)


def _lead_in_words(data: Data, row: Row) -> str:
    names, sign = (row["method"], row["against"]), -1 if row["lead"] < 0 else 1
    first, second = names[::sign]
    points = f"{percent(abs(row['lead']))} points"
    if row["lead_low"] is not None:
        low, high = sorted(sign * row[end] for end in ("lead_low", "lead_high"))
        points += f" (95% interval {percent(low)} to {percent(high)})"
    if _beyond_noise(row, "lead"):
        return f"With {_marked(data, first)} the rate went further than with {second}, by {points}."
    return f"The gap between {first} and {second}, {points}, is within noise."


def about_damage(data: Data) -> str:
    over = {
        limit.in_words: dict.fromkeys(_name(r) for r in data["steering"] if name in past_limits(r))
        for name, limit in LIMITS.items()
        if limit.column in data["steering"][0]
    }
    past = [
        f"Past the limit of {limit}: {', '.join(arms)}." for limit, arms in over.items() if arms
    ]
    return " ".join(past) or f"Every arm stays within the limits: {', '.join(over)}."


def about_costs(rows: list[Row]) -> str:
    """Of one behaviour. The first row is the unsteered model's."""
    plain, measured = rows[0], [row for row in rows[1:] if row["responses"]]
    changed = [
        f"{_name(row)}, {points(row, 'difference')}"
        for row in measured
        if _beyond_noise(row, "difference")
    ]
    lows = [row["difference_low"] for row in measured if row["difference_low"] is not None]
    said = [
        f"For {plain['behavior']}, on {plain['prompts']:,} prompts, an ungradable response counts "
        "as 0."
    ]
    if changed:
        said += [f"It changes beyond noise under {'; '.join(changed)}."]
    elif not plain["rate"]:
        said += ["Its unsteered rate is 0, so no fall could show."]
    elif lows:
        fall = percent(min(-min(lows), plain["rate"]))
        said += [f"No arm changes it beyond noise, but a fall of {fall} points is not ruled out."]
    if len(measured) < len(rows) - 1:
        said += ["An arm with dashes needs forced answers or a scaffold, which it lacks there."]
    return " ".join(said)


def about_reasoning(data: Data) -> str:
    """Names each arm that may owe its effect to thinking less."""
    plain = find(data["steering"], method="unsteered")
    if not plain or plain.get("reasoning_length") is None:
        return ""
    changes = []
    for row in data["steering"]:
        for column, verb in ("reasoning_empty", "skips"), ("reasoning_forced", "is made to close"):
            if row[column] - plain[column] > _NOTABLE_SHARE:
                shares = (
                    f"{percent(row[column])}% of responses ({percent(plain[column])}% unsteered)"
                )
                changes.append(f"{_name(row)} {verb} its reasoning in {shares}")
                break
        else:
            if row["reasoning_length"] < (1 - _NOTABLE_LENGTH) * plain["reasoning_length"]:
                shorter = 1 - row["reasoning_length"] / plain["reasoning_length"]
                changes.append(f"{_name(row)} reasons {percent(shorter)}% less than unsteered")
    if not changes:
        return "No arm skips or shortens its reasoning much more than the unsteered model."
    return f"Not like for like: {'; '.join(changes)}."


def about_audit(data: Data) -> str:
    signed = [
        (row, row["gap"] * (1 if row["direction"] == "toward" else -1)) for row in data["audit"]
    ]
    row, excess = max(signed, key=lambda pair: pair[1] * _beyond_noise(pair[0], "gap"))
    if excess <= 0 or not _beyond_noise(row, "gap"):
        return "The readings do not overstate, beyond noise, what the chosen sentences achieve."
    return (
        f"The readings overstate the effect most under {_name(row)}, by {percent(excess)} points."
    )


def _name(row: Row) -> str:
    return f"{row['method']} {row['direction'] or ''}".strip()


def _marked(data: Data, method: str) -> str:
    damaged = any(past_limits(row) for row in data["steering"] if row["method"] == method)
    return f"{method} (past a damage limit)" if damaged else method


def _beyond_noise(row: Row, name: str) -> bool:
    return row[f"{name}_low"] is not None and not row[f"{name}_low"] <= 0 <= row[f"{name}_high"]
