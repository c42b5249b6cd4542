"""What `compare` prints."""

from collections.abc import Callable

from rich.console import Group

from analyses.report.findings import Row, estimate, number, percent, points, share
from analyses.terminal.style import Section, plain, table

_LINES: dict[str, Callable[[Row], object]] = {
    "model": lambda row: row["model"] or "imported",
    "1 = the model": lambda row: row["meaning"],
    "seed": lambda row: row["seed"],
    "prompts": lambda row: number(row["prompts"], ","),
    "rate": lambda row: share(row, "rate"),
    "responses cut off": lambda row: number(row["cut_off"], ","),
    "rate is a mean of": lambda row: "odds" if row["from_odds"] else "grades",
    "prompts shared with the first": lambda row: number(row["shared_prompts"], ","),
    "points above the first on those": lambda row: points(row, "difference", unit=""),
    "tokens of reasoning": lambda row: number(row["reasoning_length"], ".0f"),
    "probe's layer": lambda row: number(row["layer"], "d"),
    "probe's test MAE": lambda row: estimate(row, "mae"),
    "points that FPCG spans": lambda row: percent(row["fpcg_spread"]),
    "points that the vector spans": lambda row: percent(row["vector_spread"]),
}


def side_by_side_table(rows: list[Row]) -> Group:
    made = table("", *(row["run"] for row in rows))
    for name, cell in _LINES.items():
        made.add_row(plain(name, "dim"), *(plain(cell(row)) for row in rows))
    finding = "Differences are paired by prompt."
    if unpaired := [row["run"] for row in rows[1:] if not row["shared_prompts"]]:
        finding = (
            f"No prompt is shared with the first by {', '.join(unpaired)}. Runs on one prompt file "
            "share them if they have one --split-seed."
        )
    return Section("runs", "Runs", "95% intervals over prompts", made, finding)
