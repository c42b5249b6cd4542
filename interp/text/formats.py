"""Reasoning formats: how each family of models marks where its reasoning ends."""

import re
from dataclasses import dataclass
from functools import cached_property

from interp.errors import ForelensError, unknown

TIME_IS_UP = "\nI have thought for long enough and will give my answer now."
LONGEST_MARKER = 80  # in characters
MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]{4,}\]|◁/?\w+▷")  # of any format, known or not
ABOUT_REASONING = re.compile(r"think|thought|reason|analy|reflect|scratch", re.IGNORECASE)


@dataclass(frozen=True)
class Format:
    name: str
    opens: str | None = None
    closes: str | None = None  # the text that ends the reasoning; None if there is no marker
    label: str = ""  # what the model writes between `opens` and its reasoning
    before_close: str = ""  # between its reasoning and `closes`
    before_answer: str = ""  # and between `closes` and its answer
    close_pattern: str | None = None  # for a marker that has several spellings
    after_answer: str = ""  # a marker that ends the answer

    @property
    def forced_close(self) -> str:
        """What is written for the model to end its reasoning."""
        return self.before_close + (self.closes or "")

    @property
    def spelling(self) -> str:
        """A text that holds every control token of the format."""
        variants = (self.close_pattern or "").replace("\\", "")
        return f"{self.opens or ''}{self.label}{self.forced_close}{variants}"

    @cached_property
    def _close(self) -> re.Pattern[str]:
        return re.compile(self.close_pattern or re.escape(self.closes or ""))

    def answer_start(self, text: str, search_from: int = 0) -> int | None:
        """Where the first closing marker ends."""
        found = self._close.search(text, search_from)
        return found.end() if found else None

    def answer(self, response: str) -> str | None:
        """The final answer in a response's text, or None if the reasoning was cut off."""
        start = self.answer_start(response)
        return None if start is None else response[start:]

    def opened_by(self, prompt: str) -> bool:
        """Whether a prompt, as the chat template wrote it, ends inside the reasoning."""
        if not self.opens:
            return False
        return prompt.rstrip().endswith((self.opens, self.opens + self.label.rstrip()))

    def closed_by(self, prompt: str) -> bool:
        """Whether it ends after the reasoning, which is how templates switch that off."""
        return self.closes is not None and prompt.rstrip().endswith(self.closes)

    def without_markers(self, reasoning: str) -> str:
        reasoning = self._close.sub("", reasoning)
        opening = (self.opens or "") + self.label.strip()
        for marker in (self.before_close.strip(), opening, self.opens or ""):
            reasoning = reasoning.replace(marker, "")
        return reasoning


FORMATS = {
    row.name: row
    for row in (
        Format(
            "harmony",
            "<|channel|>",
            "<|channel|>final<|message|>",
            label="analysis<|message|>",
            before_close="<|end|><|start|>assistant",
            # A tool call ends the reasoning too, and its header says "to=".
            close_pattern=r"<\|channel\|>final ?(?:<\|constrain\|>)?[\w /-]{0,30}<\|message\|>"
            r"|(?:<\|channel\|>\w+|(?<=<\|start\|>assistant)|^)(?= to=)",
        ),
        Format("gemma4", "<|channel>", "<channel|>", label="thought\n"),
        Format("ministral", "[THINK]", "[/THINK]"),
        Format("think", "<think>", "</think>", label="\n", before_close="\n", before_answer="\n\n"),
        Format(
            "open-thoughts",
            "<|begin_of_thought|>",
            "<|begin_of_solution|>",
            label="\n\n",
            before_close="\n\n<|end_of_thought|>\n\n",
            before_answer="\n\n",
            after_answer="<|end_of_solution|>",
        ),
        Format("scaffold"),
        Format("none"),
    )
}
MARKED_FORMATS = tuple(row for row in FORMATS.values() if row.closes)


def get_format(name: str) -> Format:
    """A format of the table, or any two markers as `OPEN,CLOSE`."""
    if name in FORMATS:
        return FORMATS[name]
    if "," not in name:
        raise unknown("format", name, [*FORMATS, "OPEN,CLOSE"])
    opens, _, closes = (marker.strip() for marker in name.partition(","))
    if not closes or "," in closes or closes in opens or len(name) > LONGEST_MARKER:
        raise ForelensError(
            f"The format {name!r} is not two different markers with one comma between them, such "
            f"as '<seed:think>,</seed:think>', in at most {LONGEST_MARKER} characters."
        )
    return Format(f"{opens},{closes}", opens or None, closes)


def detect_format(chat_template: str, *, has_scaffold: bool) -> Format:
    """A guess from the markers that a template names. `settle_format` asks the model itself."""
    for row in MARKED_FORMATS:
        if any(marker and marker in chat_template for marker in (row.opens, row.closes)):
            return row
    return FORMATS["scaffold" if has_scaffold else "none"]
