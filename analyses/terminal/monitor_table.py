"""A probe and its rivals as monitors, in a terminal table that fits 80 columns."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from analyses.report.findings import Data, share
from analyses.report.monitor_findings import about_monitor, tokens
from analyses.report.probe_findings import title
from analyses.terminal.style import Section, plain, table


def monitor_cells(data: Data) -> list[dict[str, str]]:
    """A line for each reader that has a threshold, without the columns that none can fill."""
    lead = "lead" if data["alarm"]["findable"] else "before_answer"
    rows = [row for row in data["monitor"] if row["threshold"] is not None]
    rates = ["false_alarms", "caught", "early"] if data["alarm"]["zeros"] else ["alarms", "caught"]
    rates = [name for name in rates if any(row[name] is not None for row in rows)]
    return [
        {"reader": title(row["reader"])}
        | {name.replace("_", " "): share(row, name).replace("%", "") for name in rates}
        | ({lead.replace("_", " "): tokens(row, lead)} if data["alarm"]["ones"] else {})
        for row in rows
    ]


def monitor(data: Data) -> Iterator[RenderableType]:
    if not data.get("monitor"):
        return
    if not (lines := monitor_cells(data)):
        yield Section("monitor", "Monitor", "", Group(), about_monitor(data))
        return
    made = table(*lines[0])
    for column in made.columns[1:]:
        column.no_wrap = True
    for line in lines:
        made.add_row(*map(plain, line.values()))
    detail = f"above {data['monitor'][0]['threshold']:.5g}; in % of responses, and tokens ahead"
    yield Section("monitor", "Monitor", detail, made, about_monitor(data))
