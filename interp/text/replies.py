"""Responses that were written elsewhere, put as the model at hand would have written them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from interp.errors import ForelensError
from interp.text.calls import with_calls
from interp.text.cursor import Rules
from interp.text.formats import FORMATS, MARKED_FORMATS, Format
from interp.text.messages import REASONING_KEYS, read_messages, reasoning_in
from interp.text.prompt import Prompt
from interp.text.tools import read_tools


@dataclass(frozen=True)
class Reply:
    text: str  # with any tool calls, and the reasoning and its markers unless that is kept apart
    reasoning: str | None = None
    # What each earlier turn of the assistant kept apart as its reasoning.
    earlier: Sequence[str | None] = field(default=(), compare=False)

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


def until_last_reply(messages: list[Any]) -> list[Any]:
    """Without the results of an agent's last calls, which the model never saw."""
    is_result = (isinstance(one, dict) and one.get("role") == "tool" for one in reversed(messages))
    return messages[: len(messages) - len([*takewhile(bool, is_result)])]


def read_exchange(messages: object, tools: object = None) -> tuple[Prompt, Reply]:
    """A conversation that ends with the model's turn: what it was given, and what it wrote.

    An assistant's turn just before that is a prefill, and so the start of the response.
    """
    if isinstance(messages, list) and messages and isinstance(last := messages[-1], dict):
        if last.get("content", last.get("value")) is None:  # as APIs write a reply with no text
            messages = [*messages[:-1], last | {"content": ""}]
        turns = read_messages(messages, bool(read_tools(tools)))
        own = len([*takewhile(lambda turn: turn.role == "assistant", reversed(turns))])
        if 0 < own < min(3, len(turns)):
            prefill = turns[-2].text if own == 2 else ""
            text = prefill + turns[-1].content.removeprefix(prefill)
            reasoning = [
                found for one in messages[-own:] if (found := reasoning_in(one)) is not None
            ]
            if own == 2 and messages[-2].get("channel") == "analysis":
                text, reasoning = turns[-1].content, [prefill]
            earlier = [
                reasoning_in({key: one.get(key) for key in (*REASONING_KEYS, "content")})
                for one, turn in zip(messages[:-own], turns, strict=False)
                if turn.role == "assistant"
            ]
            thought = "".join(reasoning) if reasoning else None
            reply = Reply(with_calls(text, turns[-1].calls), thought, tuple(earlier))
            return Prompt.from_messages(messages[:-own], tools=tools), reply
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
