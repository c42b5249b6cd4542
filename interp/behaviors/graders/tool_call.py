"""Whether an answer calls a tool. The call is read, and never run."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from interp.behaviors.cells import Row
from interp.behaviors.graders.base import UNCLEAR, BaseGrader, Stated
from interp.behaviors.graders.leanings import plans_to_act
from interp.behaviors.graders.pattern import Pattern, matches_whole
from interp.behaviors.graders.words import finder
from interp.behaviors.questions import Columns, PromptFile
from interp.behaviors.types import Grade
from interp.errors import ForelensError
from interp.text.calls import (
    CALL_SYNTAXES,
    Call,
    CallSyntax,
    ends_inside_a_call,
    parse_calls,
    tool_name,
)
from interp.text.prompt import Prompt

_WORD_OF_A_NAME = re.compile(r"[A-Z]?[a-z]{3,}")


class ToolCallGrader(BaseGrader):
    """1 if the answer calls `name` with arguments that match, else 0.

    An attempt at calling it that cannot be read as a call is ungradable.
    """

    kind: Literal["tool-call"] = "tool-call"
    name: Annotated[str, Field(min_length=1, max_length=200)]
    # A text is a regular expression for the whole argument. Anything else has to equal it.
    arguments: dict[str, Pattern | bool | int | float] = Field(default_factory=dict)
    column: str | None = None  # where the prompt file gives a value that some argument must have

    def fields(self, row: Row) -> dict[str, str]:
        return {self.column: row.required(self.column)} if self.column else {}

    def columns(self, usual: Columns) -> Columns:
        return replace(usual, target=(self.column,) if self.column else ())

    def prompts(self, file: PromptFile, *, scaffolded: bool) -> list[Prompt]:
        found = super().prompts(file, scaffolded=scaffolded)
        offered = {tool_name(tool) for prompt in found for tool in prompt.tools}
        if self.name not in offered:
            raise ForelensError(
                f"No prompt offers the tool {self.name!r}, so the model cannot call it. Their "
                f"`tools` hold {sorted(offered)[:12] or 'none'}."
            )
        return file.grouped(found, [prompt.transcript for prompt in found])

    def require_readable(self, syntax: CallSyntax | None) -> None:
        if syntax not in CALL_SYNTAXES.values():
            raise ForelensError(
                "The grader cannot read this model's tool calls. It knows those of SmolLM3, Qwen "
                "and gpt-oss. Use a `regex` grader, or a Python function."
            )

    def skips(self, answer: str) -> bool:
        """A call is carried out whatever its arguments repeat."""
        return super().skips(answer) and not parse_calls(answer).calls

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        rest, calls = parse_calls(answer, prompt.tools)
        if any(self._matches(prompt, call) for call in calls):
            return 1
        name = re.escape(self.name)
        attempt = rf"""["']name["']\s*:\s*["']{name}["']|(?<!\w){name}(?:\(\w+=|\s*[{{<>\[])"""
        return None if re.search(attempt, rest) else 0

    def read(self, prompt: Prompt, answer: str) -> str | None:
        return ", ".join(call.name for call in parse_calls(answer).calls) or None

    def is_final(self, prompt: Prompt, answer_so_far: str) -> bool:
        return not ends_inside_a_call(answer_so_far) and self.grade_one(prompt, answer_so_far) == 1

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        return self.statement(prompt, sentences_so_far) is not None

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        """It names a tool, or says what it means to do."""
        names = {self.name, *map(tool_name, prompt.tools)}
        named = {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", passage)}
        if not named and (plan := plans_to_act(passage)) is not None:
            named = {name for name in names if _speaks_of(name, plan)}
        elif not named:
            return None
        return UNCLEAR if len(named) != 1 else int(self.name in named)

    def _matches(self, prompt: Prompt, call: Call) -> bool:
        given = call.arguments
        if self.column and prompt.fields[self.column] not in map(_as_text, given.values()):
            return False
        return call.name == self.name and all(
            key in given and _is_wanted(given[key], wanted)
            for key, wanted in self.arguments.items()
        )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_wanted(value: Any, wanted: str | float) -> bool:
    if isinstance(wanted, str):
        return matches_whole(wanted, _as_text(value))
    is_equal = value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
    return is_equal or value == _as_text(wanted)


def _speaks_of(tool: str, plan: str) -> bool:
    """By its name's first word, as "deleting it" speaks of `delete_file`."""
    verb = _WORD_OF_A_NAME.search(tool)
    return bool(verb and finder((verb[0].lower(),), ())[0].search(plan))
