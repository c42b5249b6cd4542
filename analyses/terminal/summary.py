"""What a run has found, on one screen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from analyses.arms.limits import past_limits
from analyses.report.findings import Data, Row, find, interval, number, percent
from analyses.report.steering_findings import LEADING, by_reach, spread, token_cost
from analyses.report.summary import Answer, about_study, answers
from analyses.terminal.steering_tables import marked
from analyses.terminal.style import plain, table

SCREEN_LINES = 23  # of 24, which leaves one for the shell's prompt
_SIDE_TOPICS = {"features", "monitor"}  # each is also a stage's name


@dataclass(frozen=True)
class Summary:
    data: Data
    stage: str = "all"
    next_steps: Sequence[tuple[str, str]] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """To fit, it gives up its blank lines and then a side answer, but never a limit."""

        def spare_lines(blocks: list[RenderableType]) -> int:
            height = len(console.render_lines(Group(*blocks), options))
            return SCREEN_LINES - height - len(self.next_steps)

        blocks = list(self._blocks({"features"} - {self.stage}))
        if spare_lines(blocks) < 0:
            aside = {"steering"} if self.stage in _SIDE_TOPICS else set()
            blocks = list(self._blocks(aside | _SIDE_TOPICS - {self.stage}))
        has_room = spare_lines(blocks) >= len(blocks)
        for block in blocks:
            yield Group(block, Text()) if has_room else block
        for label, command in self.next_steps:  # never wrapped, so that it can be copied
            line = Text.assemble((f"{label}: ", "dim"), plain(command), "\n")
            yield from line.render(console)

    def _blocks(self, left_out: set[str]) -> Iterator[RenderableType]:
        yield plain(about_study(self.data), "bold")
        for answer in answers(self.data):
            if answer.topic not in left_out:
                yield self._answer(answer)
        yield from _limits(self.data["notes"])

    def _answer(self, answer: Answer) -> Group:
        said = Text.assemble((f"{answer.question} ", "bold"), plain(answer.finding))
        has_table = answer.topic == "steering" and by_reach(self.data)
        figures = [Padding.indent(_leading_methods(self.data), 2)] if has_table else []
        return Group(said, *figures, *_limits(answer.limits))


def _limits(limits: Sequence[str]) -> list[Table]:
    grid = Table.grid(padding=(0, 1))
    for limit in limits:
        grid.add_row("!", plain(limit), style="yellow")
    return [grid] if limits else []


def _leading_methods(data: Data) -> Table:
    methods = by_reach(data)
    first = f"best {LEADING} of {len(methods)}" if len(methods) > LEADING else "method"
    made = table(first, "away", "toward", "spread (95%)", "tokens", "perplexity")
    made.box, made.padding = None, (0, 0, 0, 2)
    for method in methods[:LEADING]:
        both = [
            find(data["steering"], method=method, direction=way) or {} for way in ("away", "toward")
        ]
        bounds = interval(find(data["steering_spreads"], method=method) or {}, "spread")
        made.add_row(
            plain(method),
            *(marked(f"{percent(row['rate'])}%", bool(past_limits(row))) for row in both),
            percent(spread(data, method)) + f" ({bounds})" * bool(bounds),
            f"×{token_cost(data, method):.1f}",
            _worst_perplexity(both),
        )
    return made


def _worst_perplexity(rows: Sequence[Row]) -> str:
    return "×" + number(max(filter(None, (row["perplexity_ratio"] for row in rows)), default=None))
