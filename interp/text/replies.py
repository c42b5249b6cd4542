"""Responses that were written elsewhere, put as the model at hand would have written them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from interp.errors import ForelensError
from interp.text.cursor import Rules
from interp.text.formats import FORMATS, MARKED_FORMATS, Format
from interp.text.messages import read_messages, reasoning_in
from interp.text.prompt import Prompt


@dataclass(frozen=True)
class Reply:
    text: str  # with the reasoning and its markers, unless that is kept apart
    reasoning: str | None = None

    def apart(self, formats: Sequence[Format] = MARKED_FORMATS) -> "Reply":
        """The same, with any reasoning between markers taken out of the text."""
        format = format_of(self.text, formats) if self.reasoning is None else None
        if format is None:
            return self
        start = format.answer_start(self.text)
        reasoning = format.without_markers(self.text[:start])
        answer = "" if start is None else self.text[start:]
        if format.after_answer:
            answer = answer.rstrip().removesuffix(format.after_answer).rstrip()
        return Reply(answer, reasoning)


def format_of(text: str, formats: Sequence[Format] = MARKED_FORMATS) -> Format | None:
    """The format whose reasoning a response opens or closes."""
    for format in formats:
        opens = format.opens and text.lstrip().startswith(format.opens)
        if opens or (format.closes and format.answer_start(text) is not None):
            return format
    return None


def shown_format(replies: Iterable[Reply]) -> str:
    """`think` if any has reasoning, however that is marked."""
    return "think" if any(reply.apart().reasoning is not None for reply in replies) else "none"


def read_exchange(messages: object) -> tuple[Prompt, Reply]:
    """A conversation that ends with the model's turn: what it was given, and what it wrote.

    An assistant's turn just before that is a prefill, and so the start of the response.
    """
    if isinstance(messages, list) and messages and isinstance(last := messages[-1], dict):
        if last.get("content", "") is None:  # as APIs write reasoning that was cut off
            messages = [*messages[:-1], last := last | {"content": ""}]
        turns = read_messages(messages)
        own = len([*takewhile(lambda turn: turn.role == "assistant", reversed(turns))])
        if 0 < own < min(3, len(turns)):
            prefill = turns[-2].content if own == 2 else ""
            text = prefill + turns[-1].content.removeprefix(prefill)
            reasoning = [
                found for one in messages[-own:] if (found := reasoning_in(one)) is not None
            ]
            if own == 2 and messages[-2].get("channel") == "analysis":
                text, reasoning = turns[-1].content, [prefill]
            reply = Reply(text, "".join(reasoning) if reasoning else None)
            return Prompt.from_messages(messages[:-own]), reply
    raise ForelensError("A transcript is a list of messages that ends with the assistant's turn.")


def with_markers(reasoning: Sequence[str], answer: Sequence[str], rules: Rules) -> list[str]:
    """The same pieces, as they follow a prompt. With no answer, the reasoning stays open."""
    format = FORMATS["none"] if rules.closed else rules.format
    thought, said = list(reasoning), list(answer)
    if thought:
        thought[0] = thought[0].lstrip()
    if thought and said:
        thought[-1] = thought[-1].rstrip() + format.forced_close
        said[0] = (format.before_answer if format.closes else "\n\n") + said[0].lstrip()
    elif said and format.closes:
        said[0] = format.forced_close + format.before_answer + said[0].lstrip()
    pieces = thought + said
    if pieces and format.opens and not rules.opened:
        pieces[0] = format.opens + format.label + pieces[0]
    return pieces
