"""What the steering comparison shows, in plain sentences."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from statistics import fmean

from analyses.arms.limits import LIMITS, past_limits
from analyses.arms.table import ARMS
from analyses.report.findings import Data, Row, find, percent, points

LEADING = 3  # methods that a summary shows
_NOTABLE_SHARE = 0.10  # of responses whose reasoning is lost, beyond the unsteered model's share
_NOTABLE_LENGTH = 0.25  # by which the reasoning is shorter than the unsteered model's


def spread(data: Data, method: str) -> float | None:
    if paired := find(data.get("steering_spreads", []), method=method):
        return paired["spread"]
    toward, away = (find(data["steering"], method=method, direction=d) for d in ("toward", "away"))
    if not toward or not away or None in (toward["rate"], away["rate"]):
        return None
    return toward["rate"] - away["rate"]


def token_cost(data: Data, method: str) -> float:
    """The tokens sampled for a response, as a multiple of the unsteered model's."""
    own, plain = (
        fmean(row["tokens"] for row in data["steering"] if row["method"] == name)
        for name in (method, "unsteered")
    )
    return own / plain


def by_reach(data: Data) -> list[str]:
    """The methods that run both ways, furthest first. Those that damage the model come last."""
    methods = dict.fromkeys(row["method"] for row in data["steering"])
    spreads = {name: own for name in methods if (own := spread(data, name)) is not None}
    return sorted(spreads, key=lambda name: (_is_damaged(data, name), -spreads[name]))


def about_furthest(data: Data) -> str:
    if not (methods := by_reach(data)):
        return "No method was graded in both directions."
    first, *others = methods
    paired = find(data["steering_spreads"], method=first)
    if paired and not (paired["spread_low"] or 0) > 0:
        undamaged = " within the damage limits" * any(_is_damaged(data, name) for name in others)
        return f"None is shown to move the rate the right way{undamaged}."
    if not others:
        return f"Only {first} was run both ways."
    if _is_damaged(data, others[0]) and not _is_damaged(data, first):
        return f"Only {first} keeps to the damage limits."
    if not (lead := _lead(data, first, others[0])):
        return f"{first}, with no interval for its lead over {others[0]}."
    if _beyond_noise(lead, "lead") and lead["lead"] > 0:
        return f"{first}, by {points(lead, 'lead')} over {others[0]}."
    return f"A tie within noise: {first} leads {others[0]} by {points(lead, 'lead')}."


def _lead(data: Data, method: str, rival: str) -> Row | None:
    """A pair's lead is stored one way round only."""
    if row := find(data["steering_leads"], method=rival, against=method):
        ends = {"lead": "lead", "lead_low": "lead_high", "lead_high": "lead_low"}
        row = {name: row[other] and -row[other] for name, other in ends.items()}
    row = row or find(data["steering_leads"], method=method, against=rival)
    return row if row and row["lead_low"] is not None else None


def limits_of_furthest(data: Data) -> Iterator[str]:
    """All that qualifies the leading methods' figures."""
    leading = by_reach(data)[:LEADING]
    rows = [row for row in data["steering"] if row["method"] in leading]
    if untuned := [row for row in rows if _had_no_fit_setting(data, row)]:
        yield f"No setting kept to the damage limits on validation: {_names(untuned)}."
    if damaged := [row for row in rows if past_limits(row)]:
        limits = dict.fromkeys(name for row in damaged for name in past_limits(row))
        yield f"Past a damage limit on test ({', '.join(limits)}): {_names(damaged)}."
    if rows and (worst := max(rows, key=itemgetter("ungradable")))["ungradable"]:
        yield f"Left out as ungradable: up to {percent(worst['ungradable'])}% ({_name(worst)})."
    changed = [row for row in rows if _change_in_reasoning(data, row)]
    if changed and data["format"] != "scaffold":  # which fixes the number of sentences
        yield f"It may owe this to skipped or cut-short reasoning: {_names(changed)}."
    for behavior, own in costs_by_behavior(data).items():
        measured = [own[0], *(row for row in own if row["method"] in leading)]
        change = _change_in_cost(measured) or "It was not measured for these."
        yield f"Side effect on {behavior}. {change}"


def _had_no_fit_setting(data: Data, row: Row) -> bool:
    tried = [one for one in data.get("steering_sweeps", []) if _name(one) == _name(row)]
    return bool(tried) and all(map(past_limits, tried))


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
    said = " ".join(past) or f"Every arm stays within the limits: {', '.join(over)}."
    if untuned := [row for row in data["steering"] if _had_no_fit_setting(data, row)]:
        said += f" On validation, no setting kept to them for {_names(untuned)}."
    return said


def costs_by_behavior(data: Data) -> dict[str, list[Row]]:
    grouped = groupby(data.get("steering_costs", []), itemgetter("behavior"))
    return {behavior: list(rows) for behavior, rows in grouped}


def about_costs(rows: list[Row]) -> str:
    """Of one behaviour. The first row is the unsteered model's."""
    plain = rows[0]
    said = [
        f"For {plain['behavior']}, on {plain['prompts']:,} prompts, an ungradable response counts "
        "as 0.",
        _change_in_cost(rows),
    ]
    if not all(row["responses"] for row in rows):
        said += ["An arm with dashes needs forced answers or a scaffold, which it lacks there."]
    return " ".join(filter(None, said))


def _change_in_cost(rows: list[Row]) -> str:
    plain, measured = rows[0], [row for row in rows[1:] if row["responses"]]
    if changed := [row for row in measured if _beyond_noise(row, "difference")]:
        each = (f"{_name(row)}, {points(row, 'difference')}" for row in changed)
        return f"It changes beyond noise under {'; '.join(each)}."
    if not plain["rate"]:
        return "That rate is 0 even unsteered, so no fall could show."
    if lows := [row["difference_low"] for row in measured if row["difference_low"] is not None]:
        fall = percent(min(-min(lows), plain["rate"]))
        return f"No arm changes it beyond noise, but a fall of {fall} points is not ruled out."
    return ""


def about_reasoning(data: Data) -> str:
    """Names each arm that may owe its effect to thinking less."""
    if (find(data["steering"], method="unsteered") or {}).get("reasoning_length") is None:
        return ""
    changes = (_change_in_reasoning(data, row) for row in data["steering"])
    if said := "; ".join(filter(None, changes)):
        return f"Not like for like: {said}."
    return "No arm skips or shortens its reasoning much more than the unsteered model."


def _change_in_reasoning(data: Data, row: Row) -> str | None:
    plain = find(data["steering"], method="unsteered")
    if not plain or plain.get("reasoning_length") is None:
        return None
    for column, verb in ("reasoning_empty", "skips"), ("reasoning_forced", "is made to close"):
        if row[column] - plain[column] > _NOTABLE_SHARE:
            shares = f"{percent(row[column])}% of responses ({percent(plain[column])}% unsteered)"
            return f"{_name(row)} {verb} its reasoning in {shares}"
    if row["reasoning_length"] < (1 - _NOTABLE_LENGTH) * plain["reasoning_length"]:
        shorter = 1 - row["reasoning_length"] / plain["reasoning_length"]
        return f"{_name(row)} reasons {percent(shorter)}% less than unsteered"
    return None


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


def _names(rows: list[Row]) -> str:
    """A method that is there in both directions is named once."""
    by_method = (list(own) for _, own in groupby(rows, itemgetter("method")))
    return ", ".join(own[0]["method"] if own[1:] else _name(own[0]) for own in by_method)


def _is_damaged(data: Data, method: str) -> bool:
    return any(past_limits(row) for row in data["steering"] if row["method"] == method)


def _marked(data: Data, method: str) -> str:
    return f"{method} (past a damage limit)" if _is_damaged(data, method) else method


def _beyond_noise(row: Row, name: str) -> bool:
    return row[f"{name}_low"] is not None and not row[f"{name}_low"] <= 0 <= row[f"{name}_high"]
