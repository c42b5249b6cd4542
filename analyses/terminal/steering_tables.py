"""The steering comparison as terminal tables that fit 80 columns."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analyses.arms.limits import past_limits
from analyses.report import steering_findings
from analyses.report.findings import (
    Data,
    Row,
    find,
    interval,
    is_mean_of_odds,
    number,
    percent,
    share,
)
from analyses.terminal.style import (
    Section,
    direction_colour,
    interval_bar,
    plain,
    table,
)


def _named(rows: list[Row]) -> Iterator[tuple[Row, Text, Text]]:
    for row, before in zip(rows, [None, *rows], strict=False):
        repeated = before and before["method"] == row["method"]
        yield (
            row,
            plain("" if repeated else row["method"]),
            plain(row["direction"] or "", direction_colour(row["direction"])),
        )


def marked(figure: str, past_a_limit: bool, style: str = "") -> Text:
    return Text(f"!{figure}", "bold reverse") if past_a_limit else Text(figure, style)


def steering(data: Data) -> Iterator[RenderableType]:
    if data["steering"]:
        for make in _rates, _spreads, _damage, _reasoning, _ungradable, _letters:
            yield from make(data, data["steering"])


def _rates(data: Data, rows: list[Row]) -> Iterator[RenderableType]:
    made = table("method", "", "setting", "0%" + " " * 15 + "100%", "rate", "95%", text_columns=4)
    made.columns[2].max_width = 33 - max(16, *(len(row["method"]) for row in rows))
    for row, *names in _named(rows):
        colour = direction_colour(row["direction"])
        setting = row["setting"] + (f", SD {percent(row['spread'])}" if row.get("spread") else "")
        made.add_row(
            *names,
            plain(setting, "dim"),
            interval_bar(row["rate"], row["low"], row["high"], 21, colour),
            marked(percent(row["rate"]), bool(past_limits(row)), "bold"),
            Text(interval(row, "rate").replace(" to ", "–"), "dim"),
        )
    unit = "mean chance" if is_mean_of_odds(data) else "share of responses"
    detail = f"{unit} in %; 1 = {data['meaning']}; ● the rate, ━ its interval"
    detail += "; ! is past a damage limit" if any(map(past_limits, rows)) else ""
    yield Section("steering", "Steering", detail, made, steering_findings.about_steering(data))


def _spreads(data: Data, _rows: list[Row]) -> Iterator[RenderableType]:
    if not (spreads := data.get("steering_spreads")):
        return
    first = spreads[0]["method"]
    made = table("method", "spread", "95%", f"{first} leads by", "95%")
    for row in spreads:
        lead = find(data["steering_leads"], method=first, against=row["method"])
        made.add_row(
            plain(row["method"]),
            percent(row["spread"]),
            Text(interval(row, "spread"), "dim"),
            *((percent(lead["lead"], "+.0f"), Text(interval(lead, "lead"), "dim")) if lead else ()),
        )
    finding = "A lead whose interval holds 0 is within noise."
    yield Section(
        "steering_spreads", "Spread", "points from away to toward, paired by prompt", made, finding
    )


def _damage(data: Data, rows: list[Row]) -> Iterator[RenderableType]:
    made = table("method", "", "shift", "95%", "ppl", "×", "rep%", "len", "tokens", text_columns=2)
    for row, *names in _named(rows):
        past = past_limits(row)
        made.add_row(
            *names,
            percent(row["difference"], "+.0f"),
            Text(interval(row, "difference"), "dim"),
            number(row["perplexity"], ".1f"),
            marked(number(row["perplexity_ratio"]), "perplexity" in past),
            marked(percent(row["repetition"]), "repetition" in past),
            *(number(row[name], ",.0f") for name in ("length", "tokens")),
        )
    detail = "shift from unsteered in points; ppl is perplexity; tokens spent on a response"
    costs = steering_findings.costs_by_behavior(data).values()
    said = [steering_findings.about_damage(data), *map(steering_findings.about_costs, costs)]
    shown = Group(made, *(one for own in costs for one in (Text(), _cost(own)))) if costs else made
    yield Section("damage", "Damage and cost", detail, shown, " ".join(said))


def _cost(rows: list[Row]) -> Table:
    made = table(
        "method",
        "",
        f"{rows[0]['behavior']} %",
        "change",
        "95%",
        "ungradable there %",
        text_columns=2,
    )
    for row, *names in _named(rows):
        change = percent(row["difference"], "+.0f"), Text(interval(row, "difference"), "dim")
        made.add_row(*names, percent(row["rate"]), *change, percent(row["ungradable"]))
    return made


def _reasoning(data: Data, rows: list[Row]) -> Iterator[RenderableType]:
    # A scaffold fixes how many sentences the reasoning has, so no arm can change that.
    if data["format"] == "scaffold" or rows[0].get("reasoning_length") is None:
        return
    made = table("method", "", "tokens", "empty %", "force-closed %", text_columns=2)
    for row, *names in _named(rows):
        shares = (percent(row[name]) for name in ("reasoning_empty", "reasoning_forced"))
        made.add_row(*names, number(row["reasoning_length"], ",.0f"), *shares)
    yield Section(
        "reasoning", "Reasoning", "in each arm", made, steering_findings.about_reasoning(data)
    )


def _ungradable(_data: Data, rows: list[Row]) -> Iterator[RenderableType]:
    if not any(row["ungradable"] for row in rows):
        return
    made = table("method", "", "graded", "unparseable", "cut off", "rate could be", text_columns=2)
    for row, *names in _named([row for row in rows if row["ungradable"]]):
        counts = (str(row[name]) for name in ("graded", "unparseable", "cut_off"))
        bounds = f"{percent(row['rate_at_least'])} to {percent(row['rate_at_most'])}"
        made.add_row(*names, *counts, bounds)
    finding = "The bounds count every ungradable response as 0, and then as 1."
    yield Section("ungradable", "Ungradable responses", "", made, finding)


def _letters(_data: Data, rows: list[Row]) -> Iterator[RenderableType]:
    if not (letters := sorted({letter for row in rows for letter in row["by_letter"]})):
        return
    made = table("method", "", *(f"1 is ({letter})" for letter in letters), text_columns=2)
    for row, *names in _named(rows):
        rates = (row["by_letter"].get(letter, {"rate": None}) for letter in letters)
        made.add_row(*names, *(share(rate, "rate") for rate in rates))
    finding = "A model that favours one letter shows as a gap between the columns."
    yield Section("by_letter", "Rates by letter", "", made, finding)


def audit(data: Data) -> Iterator[RenderableType]:
    if rows := data.get("audit"):
        made = table(
            "method", "", "predicted", "no vector", "measured", "gap", "95%", text_columns=2
        )
        for row, *names in _named(rows):
            values = (percent(row[name]) for name in ("predicted", "clean", "measured"))
            made.add_row(
                *names, *values, percent(row["gap"], "+.0f"), Text(interval(row, "gap"), "dim")
            )
        yield Section(
            "audit",
            "Audit",
            "% at the sentences that FPCG chose",
            made,
            steering_findings.about_audit(data),
        )
