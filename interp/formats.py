"""Reasoning formats: how each family of models marks where its reasoning ends."""

from dataclasses import dataclass, field

from interp.errors import unknown


@dataclass(frozen=True)
class Format:
    name: str
    closes: str | None = None  # the text that ends the reasoning; None if there is no marker
    opens: str | None = None
    template_signs: tuple[str, ...] = ()  # a chat template holding any of these has this format
    forced_close: str = ""  # written for the model when its reasoning budget runs out
    template_options: dict[str, bool] = field(default_factory=dict, hash=False)

    def answer(self, response: str) -> str | None:
        """The final answer in a response's text, or None if the reasoning was cut off."""
        if self.closes is None:
            return response
        _, closed, answer = response.partition(self.closes)
        return answer if closed else None


_HARMONY_FINAL = "<|channel|>final<|message|>"
_THINKING = {"enable_thinking": True}

FORMATS = {
    row.name: row
    for row in (
        Format(
            "harmony",
            closes=_HARMONY_FINAL,
            opens="<|channel|>",
            template_signs=("<|channel|>",),
            forced_close="<|end|><|start|>assistant" + _HARMONY_FINAL,
        ),
        Format("gemma4", "<channel|>", "<|channel>", ("<channel|>",), "<channel|>", _THINKING),
        Format("ministral", "[/THINK]", "[THINK]", ("[/THINK]",), "[/THINK]"),
        Format("think", "</think>", "<think>", ("</think>", "<think>"), "\n</think>", _THINKING),
        Format("scaffold"),
        Format("none"),
    )
}


def get_format(name: str) -> Format:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    return FORMATS[name]


def detect_format(chat_template: str, *, has_scaffold: bool) -> Format:
    """The template's own format; failing that the scaffold, if the behaviour has one."""
    for row in FORMATS.values():
        if any(sign in chat_template for sign in row.template_signs):
            return row
    return FORMATS["scaffold" if has_scaffold else "none"]
