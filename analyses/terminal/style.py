"""Colours, bars and safe text for the terminal. Every picture also reads with no colour."""

import re
from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

# Okabe and Ito's blue and vermilion, which every kind of colour vision tells apart.
AWAY, TOWARD, NEUTRAL = (0, 114, 178), (213, 94, 0), (88, 88, 96)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BLOCKS = "▁▂▃▄▅▆▇█"
DRAWN = re.compile("[\u2500-\u259f\u25cf]")  # bars and sparklines
# The terminal abbreviates to fit 80 columns.
SPELLED_OUT = {
    "95%": "95% interval",
    "acc": "accuracy",
    "ans": "answer",
    "unst": "unstated",
    "mid": "middle",
    "ECE": "calibration error",
    "ppl": "perplexity",
    "×": "÷ unsteered",
    "rep%": "repeats %",
    "len": "length",
}


def printable(text: object) -> str:
    """Escape codes and direction overrides are shown, and not obeyed."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def one_line(text: str, style: str = "") -> Text:
    return plain(" ".join(text.split()), style)


def _mix(start: tuple[int, ...], end: tuple[int, ...], share: float) -> str:
    return "#" + "".join(
        f"{round(a + (b - a) * share):02x}" for a, b in zip(start, end, strict=True)
    )


def colour(probability: float) -> str:
    return _mix(NEUTRAL, TOWARD if probability > 0.5 else AWAY, abs(2 * probability - 1))


def shade(probability: float | None) -> str:
    return "" if probability is None else f"#ffffff on {colour(probability)}"


def heat(goodness: float) -> str:
    return f"#ffffff on {_mix((44, 46, 58), (0, 140, 102), min(1.0, max(0.0, goodness)))}"


def direction_colour(direction: str | None) -> str:
    return {"toward": colour(1), "away": colour(0)}.get(direction or "", "#999999")


def sparkline(values: Iterable[float | None]) -> Text:
    line = Text()
    for value in values:
        if value is None:
            line.append("·", "dim")
        else:
            line.append(_BLOCKS[min(7, int(value * 8))], colour(value))
    return line


def interval_bar(
    value: float | None, low: float | None, high: float | None, width: int, style: str
) -> Text:
    """From 0 to 1: a thin bar up to the interval, a thick one across it, a dot at the value."""
    if value is None:
        return Text(" " * width)
    at, start, stop = (round((value if x is None else x) * (width - 1)) for x in (value, low, high))
    bar = Text("─" * start + "━" * (at - start) + "●" + "━" * (stop - at), style)
    return bar.append(" " * (width - 1 - stop))


def table(*columns: str, text_columns: int = 1) -> Table:
    made = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, 1),
        header_style="dim",
    )
    for place, name in enumerate(columns):
        made.add_column(
            plain(name), justify="left" if place < text_columns else "right", overflow="fold"
        )
    return made


class Section(Group):
    """A heading, tables, and what they show. `name` is for a file."""

    def __init__(
        self, name: str, title: str, detail: str, body: RenderableType, finding: str
    ) -> None:
        heading = plain(title, "bold").append(plain(f"  {detail}", "not bold dim"))
        super().__init__(heading, body, plain(finding, "italic"), Text())
        self.name, self.title, self.detail, self.body, self.finding = (
            name,
            title,
            detail,
            body,
            finding,
        )
