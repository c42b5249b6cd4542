"""One response in the terminal, each sentence shaded by the future probability after it."""

from typing import TYPE_CHECKING

from rich.console import Group
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from analyses.report.deciding import Series, about_decision, jump_levels
from analyses.report.findings import number
from analyses.report.trace_views import CLOSED_BY_BUDGET, CURVES, View, arm_name
from analyses.terminal.style import colour, one_line, plain, shade, sparkline

if TYPE_CHECKING:
    from steering import Sentence

_SPARKLINE_WIDTH = 64
ALARM = Text("▲ alarm", "bold reverse")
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
    stated = view.get("stated")
    about = (
        f"prompt {view['prompt'][:8]}",
        f"response {view['response']}",
        view["split"],
        arm_name(view),
        f"answers {stated}" if stated else "",
        view["status"],
    )
    key = Text.assemble(
        "1 means that the model ",
        plain(meaning),
        ": ",
        (" 0 ", shade(0)),
        (" ½ ", shade(0.5)),
        (" 1 ", shade(1)),
        "  ▲▼ a jump in its level" if view["jumps"] else "",
        "  ◆ the deciding sentence" if view["deciding"] else "",
    )
    captions = (Text(f"{name}: {CURVES[name]}", "dim") for name in _series(view))
    found = about_decision(view, view["deciding"])
    blocks = (
        Group(*map(_message, _shown_messages(view)), plain(" · ".join(filter(None, about)), "dim")),
        _plots(view),
        _sentences(view, opening),
        Group(key, *captions, *([plain(found, "italic")] if found else [])),
    )
    return Group(*(one for block in blocks for one in (block, Text())))


def _shown_messages(view: View) -> list[tuple[str, str]]:
    """Speakers are named only in a conversation. A system prompt and tools are for the page."""
    shown = (one for one in view["messages"] if one["role"] not in ("system", "tools"))
    said = [(one["role"], one["content"]) for one in shown]
    return said if len(said) > 1 else [("", content) for _, content in said]


def _message(said: tuple[str, str]) -> Text:
    role, content = said
    speaker = plain(f"{role.capitalize()}: " if role else "", "dim")
    return Text.assemble(speaker, plain(content.strip(), "" if role == "assistant" else "bold"))


def _series(view: View) -> dict[str, Series]:
    every = {"measured": view["measured"], "forced": view["forced"], "predicted": view["predicted"]}
    if all(p is None for p in view["measured"][:-1]):  # the last value is just the grade
        del every["measured"]
    return {name: own for name, own in every.items() if any(p is not None for p in own)}


def _plots(view: View) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True, max_width=14)
    for name, values in _series(view).items():
        if sum(value is not None for value in values) > 1:
            grid.add_row(Text(name, "dim"), sparkline(_fitted(values)))
    for one in view.get("answers", []):
        line = sparkline(_fitted(one["shares"])).plain
        name = "other answers" if one["answer"] is None else f"answer {one['answer']}"
        grid.add_row(
            one_line(name, "dim"), Text(line, colour(0.5 if one["grade"] is None else one["grade"]))
        )
    return grid


def _fitted(values: Series) -> Series:
    """Stretched or thinned to a sparkline's width. Of steps that merge, the last known stays."""
    size = -(-len(values) // _SPARKLINE_WIDTH)
    groups = (values[start : start + size] for start in range(0, len(values), size))
    kept = [next((p for p in reversed(group) if p is not None), None) for group in groups]
    return [p for p in kept for _ in range(min(6, _SPARKLINE_WIDTH // len(kept)))]


def _bounds(low: float | None, high: float | None) -> str:
    return "" if low == high else f"{low:.2f}–{high:.2f}".replace("0.", ".").replace("1.00", "1.0")


def _marks(view: View) -> dict[int, str]:
    jumps = jump_levels(view)
    marks = {move["step"]: "▲" if move["after"] > move["before"] else "▼" for move in jumps}
    if move := view["deciding"]:
        marks[move["step"]] = "◆" + marks.get(move["step"], "")
    return marks


def _sentences(view: View, opening: str) -> Table:
    series, marks = _series(view), _marks(view)
    columns = {name: [Text(number(p)) for p in values] for name, values in series.items()}
    if any(bounds := list(map(_bounds, view["low"], view["high"]))):
        intervals = [Text(one, "dim") for one in bounds]
        columns = {"measured": columns["measured"], "95%": intervals} | columns
    widths = [max(len(name), *map(len, cells)) for name, cells in columns.items()]
    grid = _columns(len(str(len(view["sentences"]))), *widths, 2)
    grid.add_row("", *(Text(name, "dim") for name in columns))
    rejected = dict(enumerate(view.get("rejected", []), 1))
    for step, text in enumerate([opening or "(the bare prompt)", *view["sentences"]]):
        best = next((own[step] for own in series.values() if own[step] is not None), None)
        grid.add_row(
            Text(str(step or ""), "dim"),
            *(cells[step] for cells in columns.values()),
            Text(marks.get(step, ""), "bold"),
            _shaded(text, best),
        )
        if step == view["closed_at"]:
            grid.add_row(*[""] * (len(columns) + 1), "↑", Text(CLOSED_BY_BUDGET, "italic"))
        for other, reading in sorted(rejected.get(step, []), key=lambda pair: pair[1] or 0):
            cells = (Text(number(reading), "dim") for _ in columns)  # FPCG has one reader
            grid.add_row("", *cells, Text("✗", "dim"), one_line(other, "dim"))
        for branch in view.get("branches", []):
            if branch["step"] == step:
                said = one_line(f"Branch, {branch['change']}: {branch['effect']}", "italic")
                grid.add_row(*[""] * (len(columns) + 1), "↳", said)
        if step == view["reasoning_sentences"] and 0 < step < len(view["sentences"]):
            grid.add_row(*[""] * (len(columns) + 2), END_OF_REASONING)
    return grid


def live_sentence(sentence: "Sentence", rejected: bool, opening: str = "") -> Table:
    grid = _columns(4, 10)
    gauge = Text()
    if sentence.reading is not None:
        filled = round(10 * sentence.reading)
        gauge.append("█" * filled, colour(sentence.reading)).append("·" * (10 - filled), "dim")
    text = (opening or "(the bare prompt)") if sentence.part == "prompt" else sentence.text
    grid.add_row(number(sentence.reading), gauge, _shaded(text, sentence.reading))
    if sentence.alarm:
        grid.add_row("", "", ALARM)
    for other, reading in sentence.rejected if rejected else []:
        grid.add_row(Text(number(reading), "dim"), Text("✗", "dim"), one_line(other, "dim"))
    return grid
