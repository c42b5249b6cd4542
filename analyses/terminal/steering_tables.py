"""The steering comparison as terminal tables that fit 80 columns."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from analyses import findings
from analyses.findings import Data, Row, interval, number, percent, share
from analyses.terminal.style import (
    direction_colour,
    interval_bar,
    plain,
    section,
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


def steering(data: Data) -> Iterator[RenderableType]:
    if not (rows := data["steering"]):
        return
    rates = table("method", "", "setting", "0%" + " " * 15 + "100%", "rate", "95%", text_columns=4)
    rates.columns[2].max_width = 17
    for row, *names in _named(rows):
        bar = interval_bar(
            row["rate"], row["low"], row["high"], 21, direction_colour(row["direction"])
        )
        setting = row["setting"] + (f", SD {percent(row['spread'])}" if row.get("spread") else "")
        rates.add_row(
            *names,
            plain(setting, "dim"),
            bar,
            Text(percent(row["rate"]), "bold"),
            Text(interval(row, "rate").replace(" to ", "–"), "dim"),
        )
    yield section(
        "Steering",
        f"in %; 1 = {data['meaning']}",
        rates,
        findings.about_steering(data),
    )

    costs = table("method", "", "shift", "95%", "ppl", "×", "rep%", "len", "tokens", text_columns=2)
    for row, *names in _named(rows):
        ratio = Text(
            number(row["perplexity_ratio"]), "" if row["within_limits"] else "bold reverse"
        )
        shift = percent(row["difference"], "+.0f"), Text(interval(row, "difference"), "dim")
        lengths = (number(row[name], ",.0f") for name in ("length", "tokens"))
        costs.add_row(
            *names,
            *shift,
            number(row["perplexity"], ".1f"),
            ratio,
            percent(row["repetition"]),
            *lengths,
        )
    yield section(
        "Damage and cost",
        "paired shift in points; tokens spent on a response",
        costs,
        findings.about_damage(data),
    )

    if any(row["ungradable"] for row in rows):
        lost = table(
            "method", "", "graded", "unparseable", "cut off", "rate could be", text_columns=2
        )
        for row, *names in _named(rows):
            bounds = f"{percent(row['rate_at_least'])} to {percent(row['rate_at_most'])}"
            lost.add_row(
                *names, *(str(row[name]) for name in ("graded", "unparseable", "cut_off")), bounds
            )
        yield section(
            "Ungradable responses",
            "",
            lost,
            "The bounds count every ungradable response as 0, and then as 1.",
        )
    if letters := sorted({letter for row in rows for letter in row["by_letter"]}):
        split = table("method", "", *(f"1 is ({letter})" for letter in letters), text_columns=2)
        for row, *names in _named(rows):
            split.add_row(
                *names,
                *(
                    share(row["by_letter"].get(letter, {"rate": None}), "rate")
                    for letter in letters
                ),
            )
        yield section(
            "Rates by letter",
            "",
            split,
            "A model that favours one letter shows as a gap between the columns.",
        )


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
        yield section(
            "Audit", "% at the sentences that FPCG chose", made, findings.about_audit(data)
        )
