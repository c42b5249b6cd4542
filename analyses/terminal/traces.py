"""One response in the terminal, each sentence shaded by the future probability after it."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from analyses.findings import number
from analyses.terminal.style import colour, one_line, plain, shade, sparkline
from analyses.trace_views import View

if TYPE_CHECKING:
    from steering import Sentence

_SPARKLINE_WIDTH = 64
END_OF_REASONING = Rule(Text("end of reasoning", "dim"), style="dim", align="left")


def _columns(*widths: int) -> Table:
    grid = Table.grid(padding=(0, 1), expand=True)
    for width in widths:
        grid.add_column(width=width, justify="right", no_wrap=True)
    grid.add_column(overflow="fold", ratio=1)
    return grid


def _shaded(text: str, probability: float | None) -> Text:
    line = one_line(text)
    line.stylize(shade(probability))
    return line


def trace_view(view: View, meaning: str, opening: str = "") -> Group:
    grade = "ungradable" if view["grade"] is None else f"graded {view['grade']}"
    arm = " ".join(filter(None, map(view.get, ("method", "direction", "setting"))))
    about = [
        f"prompt {view['prompt'][:8]}",
        f"response {view['response']}",
        view["split"],
        arm,
        grade,
    ]
    plots = Table.grid(padding=(0, 1))
    for name in ("measured", "predicted"):
        if sum(value is not None for value in view[name]) > 1:
            values = view[name][:: -(-len(view[name]) // _SPARKLINE_WIDTH)]
            stretch = max(1, min(6, _SPARKLINE_WIDTH // len(values)))
            plots.add_row(
                Text(name, "dim"), sparkline(value for value in values for _ in range(stretch))
            )
    key = Text.assemble(
        "Chance that the model ",
        plain(meaning),
        ": ",
        (" 0 ", shade(0)),
        (" ½ ", shade(0.5)),
        (" 1 ", shade(1)),
    )
    key.append("  ▲▼ a jump beyond noise" if view["jumps"] else "")
    header = plain(view["text"].strip(), "bold"), plain(" · ".join(filter(None, about)), "dim")
    return Group(*header, Text(), plots, Text(), _sentences(view, opening), Text(), key, Text())


def _sentences(view: View, opening: str) -> Table:
    hidden = 0 if any(value is not None for value in view["measured"]) else 2
    grid = _columns(*(8, 8, 10, 1)[hidden:])

    def add(*cells: RenderableType) -> None:
        grid.add_row(*cells[hidden:])

    add(*(Text(name, "dim") for name in ("measured", "95%", "predicted", "", "")))
    rejected: list[list[tuple[str, float]]] = [
        [],
        *view.get("rejected", [[]] * len(view["sentences"])),
    ]
    for step, text in enumerate([opening or "(the bare prompt)", *view["sentences"]]):
        measured, predicted, low, high = (
            view[name][step] for name in ("measured", "predicted", "low", "high")
        )
        before = [value for value in view["measured"][:step] if value is not None]
        jump = "" if step not in view["jumps"] else "▲" if measured > before[-1] else "▼"
        bounds = (
            "" if low == high else f"{low:.2f}–{high:.2f}".replace("0.", ".").replace("1.00", "1.0")
        )
        shown = _shaded(text, predicted if measured is None else measured)
        add(number(measured), Text(bounds, "dim"), number(predicted), Text(jump, "bold"), shown)
        for other, reading in sorted(rejected[step], key=lambda pair: pair[1]):
            add("", "", Text(number(reading), "dim"), Text("✗", "dim"), one_line(other, "dim"))
        if step == view["reasoning_sentences"] and 0 < step < len(view["sentences"]):
            add("", "", "", "", END_OF_REASONING)
    return grid


def live_sentence(sentence: "Sentence", rejected: bool, opening: str = "") -> Table:
    grid = _columns(4, 10)
    filled = round(10 * sentence.reading)
    gauge = Text("█" * filled, colour(sentence.reading)).append("·" * (10 - filled), "dim")
    text = (opening or "(the bare prompt)") if sentence.part == "prompt" else sentence.text
    grid.add_row(number(sentence.reading), gauge, _shaded(text, sentence.reading))
    for other, reading in sentence.rejected if rejected else []:
        grid.add_row(Text(number(reading), "dim"), Text("✗", "dim"), one_line(other, "dim"))
    return grid
