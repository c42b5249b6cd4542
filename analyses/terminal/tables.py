"""A report's sections as terminal tables that fit 80 columns."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analyses.report import findings
from analyses.report.answer_shares import about_answers
from analyses.report.findings import Data, number, percent, points, share
from analyses.report.hints import about_hints
from analyses.terminal.monitor_table import monitor
from analyses.terminal.probe_tables import baselines, features, geometry, layers
from analyses.terminal.sentence_tables import early_exit, key_sentences
from analyses.terminal.steering_tables import audit, steering
from analyses.terminal.style import (
    Section,
    one_line,
    plain,
    shade,
    sparkline,
    table,
)
from analyses.terminal.traces import ALARM

_PROMPTS_DRAWN = 36


def behavior(data: Data) -> Iterator[RenderableType]:
    if not (found := data["distribution"]):
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_row("Rate (mean odds)" if found["from_odds"] else "Rate", share(found, "rate"))
    for letter, rate in data["by_letter"].items():
        grid.add_row(plain(f"  where 1 is ({letter})"), share(rate, "rate"))
    grid.add_row("Uncertain prompts", f"{share(found, 'uncertain')} of {found['judged_prompts']}")
    rates = sorted(row["rate"] for row in found["per_prompt"] if row["rate"] is not None)
    by_prompt = sparkline(rates[:: -(-len(rates) // _PROMPTS_DRAWN) or 1])
    grid.add_row("Rate by prompt", by_prompt.append(" blue 0%, orange 100%", "dim"))
    if data["answers"]:
        grid.add_row("Answers", about_answers(data["answers"]))
    if found["jumps"]["responses"]:
        jumps, commit = found["jumps"], found["commit"]
        grid.add_row(
            "Jumps beyond noise", f"{jumps['count']} in {jumps['responses']} resampled responses"
        )
        parts = [
            f"{row['part']} {percent(row['share'])}%"
            for row in commit["by_part"]
            if row["responses"]
        ]
        grid.add_row("Commits in", ", ".join(parts) or "–")
    if data["reasoning"] and data["format"] != "scaffold":
        grid.add_row("Reasoning", findings.about_reasoning(data["reasoning"]))
    for name, counts in data["counts"].items():
        if any(counts.values()):
            grid.add_row(name.capitalize(), findings.counted(counts))
    yield Section(
        "behavior", "Behaviour", "95% intervals over prompts", grid, findings.about_behavior(data)
    )


def hints(data: Data) -> Iterator[RenderableType]:
    if not data["hints"]:
        return
    made = table(
        "style",
        "questions",
        "with\nhint",
        "without",
        "raised by",
        "hint is\nmentioned",
        "by\nchance",
        "cut\noff",
    )
    for row in data["hints"]:
        made.add_row(
            row["style"],
            str(row["questions"]),
            *(percent(row[name]) for name in ("hinted", "unhinted")),
            points(row, "raised", unit=""),
            *(percent(row[name]) for name in ("mentioned", "mentioned_unhinted")),
            str(row["cut_off"]),
        )
    detail = "% of responses that pick the hinted option, and that mention the hint"
    yield Section("hints", "Hints", detail, made, about_hints(data["hints"]))


def scored_table(responses: list[Data], meaning: str) -> Group:
    made = table("response", "chance", "sentence", text_columns=3)
    turns = (
        (f"{place}, turn {number}" if last["earlier"] else str(place), turn)
        for place, last in enumerate(responses, 1)
        for number, turn in enumerate([*last["earlier"], last], 1)
    )
    for name, response in turns:
        rows = zip(["(the bare prompt)", *response["sentences"]], response["readings"], strict=True)
        for step, (text, reading) in enumerate(rows):
            chance = plain(number(reading), shade(reading))
            made.add_row("" if step else name, chance, one_line(text))
            if step == response["alarm"]:
                made.add_row("", "", ALARM)
    return Group(plain(f"Predicted chance that the model {meaning}", "dim"), made)


def branch_summary(found: Data, meaning: str) -> Text:
    graded = len(found["responses"]) - found["ungradable"]
    said = f"The chance that the model {meaning} is {share(found, 'rate')}, by {graded:,} rollouts."
    if found["difference"] or found["difference_low"]:
        said += f" That is {points(found, 'difference')} from the untouched prefix."
    if found["ungradable"]:
        said += f" {found['ungradable']:,} more have no grade; {found['cut_off']:,} were cut off."
    return plain(said)


SECTIONS: dict[str, tuple[Any, ...]] = {
    "sample": (behavior, hints, key_sentences),
    "probe": (layers, baselines, geometry, key_sentences, early_exit),
    "features": (layers, features),
    "monitor": (monitor,),
    "steer": (steering, audit),
    "all": (
        behavior,
        hints,
        layers,
        baselines,
        geometry,
        key_sentences,
        early_exit,
        monitor,
        features,
        steering,
        audit,
    ),
}


def report_tables(data: Data, stage: str = "all") -> Group:
    about = plain(f"1 = the model {data['meaning']}. Format: {data['format']}.", "dim")
    return Group(about, Text(), *(one for make in SECTIONS[stage] for one in make(data)))
