"""The sentences that matter, and where the reasoning could stop, as terminal tables."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from analyses.report import sentence_findings
from analyses.report.findings import Data, Row, find, interval, percent, points, share
from analyses.sentences.early_exit import AGREEMENT
from analyses.terminal.style import Section, direction_colour, one_line, plain, table

_ID_LENGTH = 6
_SHOWN = 5


def key_sentences(data: Data) -> Iterator[RenderableType]:
    for by, group in groupby(data["key_sentences"], lambda row: row["by"]):
        made = _ranking(list(group)[:_SHOWN])
        if by == "rollouts":
            finding = sentence_findings.about_key_sentences(data)
            yield Section(
                "key_sentences",
                "Sentences that matter",
                "change in points, by rollouts",
                made,
                finding,
            )
        else:
            title = f"Sentences that move {sentence_findings.reader_name(data, by)}"
            finding = sentence_findings.about_jumps_found(data, by)
            yield Section(f"key_sentences-{by}", title, "change in points", made, finding)


def _ranking(rows: list[Row]) -> Table:
    bounded = rows[0]["change_low"] is not None
    made = table("sentence", "prompt", "response", "step", "change", "95%" * bounded)
    for column in made.columns[1:]:
        column.no_wrap = True
    for row in rows:
        direction, mark = ("toward", "▲") if row["change"] > 0 else ("away", "▼")
        made.add_row(
            one_line(row["text"]),
            plain(row["prompt"][:_ID_LENGTH], "dim"),
            *(Text(str(row[place]), "dim") for place in ("response", "step")),
            Text(mark * row["jump"] + percent(row["change"], "+.0f"), direction_colour(direction)),
            Text(interval(row, "change"), "dim"),
        )
    return made


def early_exit(data: Data) -> Iterator[RenderableType]:
    if not (rows := data["early_exit"]):
        return
    made = table(
        "rule", "threshold", "reasoning\nsaved", "same\nanswer", "lead on an\nequal budget"
    )
    for rule in dict.fromkeys(row["rule"] for row in rows):
        if row := find(rows, rule=rule, chosen=True):
            figures = f"{row['threshold']:g}", share(row, "saved"), share(row, "agreement")
            made.add_row(plain(rule), *figures, points(row, "lead", unit=""))
        else:
            made.add_row(plain(rule), "none")
    detail = f"thresholds that keep {percent(AGREEMENT)}% of the answers on validation"
    yield Section(
        "early_exit", "Early exit", detail, made, sentence_findings.about_early_exit(data)
    )
