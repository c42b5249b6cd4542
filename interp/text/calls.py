"""Tool calls, and how each family of models writes them. `transformers` does the parsing."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

Tool = Mapping[str, Any]  # a function's JSON schema, as chat templates take it

CALL_MARKERS = "<tool_call></tool_call>"
CALL_END = "<|call|>"  # after a call, gpt-oss ends its turn with this
_UNFINISHED = re.compile(
    r"<tool_call>\s*(?:\Z|(?:\{|<f|<\Z)(?!.*</tool_call>))|to=functions\.", re.DOTALL
)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = ""  # the caller's, which a result refers to

    @property
    def text(self) -> str:
        """As SmolLM3 and Qwen3 write it. That is also how a call is stored and shown."""
        named = json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)
        return f"<tool_call>\n{named}\n</tool_call>"


def with_calls(text: str, calls: Sequence[Call]) -> str:
    return "\n".join([text] * bool(text) + [call.text for call in calls])


def tool_name(tool: Tool) -> str:
    return tool.get("function", tool)["name"]


def ends_inside_a_call(text: str) -> bool:
    return bool(_UNFINISHED.search(text))


class Parsed(NamedTuple):
    text: str  # what is left, which includes any call that cannot be read
    calls: list[Call]


@dataclass(frozen=True, eq=False)
class CallSyntax:
    spec: Mapping[str, Any]  # the field `tool_calls` of a `transformers` response template

    def parse(self, answer: str, tools: Sequence[Tool] = ()) -> Parsed:
        """`tools` give the types of arguments that are written as bare text."""
        text, calls, position = "", [], 0
        for start, end in self._spans(answer):
            if found := self._calls_in(answer[start:end], tools):
                text, position = text + answer[position:start], end
                calls += found
        return Parsed(text + answer[position:], calls)

    def start_in(self, answer: str) -> int:
        """Where the first call begins, or may be about to."""
        opening = self._template.fields["tool_calls"].open_re.search(answer, partial=True)
        return opening.start() if opening else len(answer)

    @cached_property
    def _template(self) -> Any:
        from transformers.utils.chat_parsing.response_templates import load_response_template

        fields = {"tool_calls": {**self.spec, "repeats": True}}
        return load_response_template({"start_anchor_pattern": "^", "fields": fields})

    def _spans(self, answer: str) -> Iterator[tuple[int, int]]:
        """Each is parsed by itself, so that a broken call does not hide the others."""
        region, end = self._template.fields["tool_calls"], 0
        while end < len(answer) and (opening := region.open_re.search(answer, end)):
            closing = region.close_re and region.close_re.search(answer, opening.end())
            end = closing.end() if closing else len(answer)
            if closing or region.content == "json":  # only JSON shows by itself that it is whole
                yield opening.start(), end

    def _calls_in(self, span: str, tools: Sequence[Tool]) -> list[Call]:
        from transformers.utils.chat_parsing import parse_response

        try:
            [found] = parse_response(span, self._template, prefix="", tools=tools)["tool_calls"]
            functions = [one["function"] for one in (found if isinstance(found, list) else [found])]
            calls = [Call(one["name"], one["arguments"]) for one in functions]
        except (ValueError, KeyError, TypeError, RecursionError):
            return []
        are_whole = all(isinstance(x.name, str) and isinstance(x.arguments, dict) for x in calls)
        return calls if are_whole else []


_NAME_APART = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}

CALL_SYNTAXES = {
    # SmolLM3, Qwen2.5 and Qwen3
    "json": CallSyntax(
        {
            "open_pattern": r"<tool_call>\s*(?=\{)",
            "close": "</tool_call>",
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        }
    ),
    # Qwen3-Coder and Qwen3.5
    "xml": CallSyntax(
        {
            "open_pattern": r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
            "close_pattern": r"</function>\s*</tool_call>",
            "content": "xml-inline",
            "content_args": {
                "tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>",
                "value_parser": {"name": "text", "args": {"strip": False}},
            },
            "transform": _NAME_APART,
        }
    ),
    # gpt-oss, which names the tool either before or after the channel
    "harmony": CallSyntax(
        {
            "open_pattern": r" ?to=functions\.(?P<name>[\w.-]+)[^{}]{0,60}?<\|message\|>",
            "close": CALL_END,
            "content": "json",
            "transform": _NAME_APART,
        }
    ),
}


def parse_calls(answer: str, tools: Sequence[Tool] = ()) -> Parsed:
    """By the first syntax that finds any, where it is not known which model wrote the answer."""
    tries = (syntax.parse(answer, tools) for syntax in CALL_SYNTAXES.values())
    return next((parsed for parsed in tries if parsed.calls), Parsed(answer, []))
