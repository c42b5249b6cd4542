"""How a chat template writes tool calls, found by trying it. It never says what it leaves out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from interp.errors import ForelensError
from interp.text.calls import CALL_SYNTAXES, Call, CallSyntax, with_calls
from interp.text.messages import Turn

Messages = list[dict[str, Any]]

_SAID, _RESULT = "Zzyzx said.", "Zzyzx returned."
# Some templates want an id of nine characters.
_CALLS = [Call(f"zzyzx_{n}", {"path": "a"}, f"zzyzx000{n}") for n in (1, 2)]


class TemplateCalls:
    def __init__(self, render: Callable[[Messages], str], source: str, tokenizer: Any) -> None:
        """`render` adds no generation prompt."""
        self._render, self._source, self._tokenizer = render, source, tokenizer

    @cached_property
    def are_written(self) -> bool:
        try:
            return _CALLS[0].name in self._turn_with(_CALLS[:1])
        except ForelensError:
            return False

    @cached_property
    def syntax(self) -> CallSyntax | None:
        """The one that reads back a call which the template has written."""
        if not self.are_written:
            return None
        fields = (getattr(self._tokenizer, "response_template", None) or {}).get("fields", {})
        own = [CallSyntax(fields["tool_calls"])] if "tool_calls" in fields else []
        written, wanted = self._turn_with(_CALLS[:1]), [replace(_CALLS[0], id="")]
        known = (*CALL_SYNTAXES.values(), *own)
        return next((one for one in known if one.parse(written).calls == wanted), None)

    def after_text(self, calls: Sequence[Call]) -> str:
        """What follows the text of a turn that makes these calls, up to the template's end."""
        return self._turn_with(calls).partition(_SAID)[2]

    def losing_none(self, messages: Messages) -> Messages:
        """The messages, in a form in which the template writes every call and result."""
        has_results = any(message["role"] == "tool" for message in messages)
        if has_results and _RESULT not in self._with_one_call:
            raise ForelensError("The model's chat template leaves out the results of tools.")
        if not (most := max(len(message.get("tool_calls", ())) for message in messages)):
            return messages
        if _CALLS[0].name in self._with_one_call:
            if most > 1 and _CALLS[1].name not in self._with_two_calls:
                raise ForelensError("The model's chat template writes only one call in a turn.")
            return messages
        if "<tool_call>" not in self._source:
            raise ForelensError("The model's chat template leaves out tool calls.")
        return list(map(_with_calls_as_text, messages))

    def _turn_with(self, calls: Sequence[Call]) -> str:
        turns = Turn("user", "Go."), Turn("assistant", _SAID, tuple(calls))
        return self._render(self.losing_none([turn.message for turn in turns]))

    @cached_property
    def _with_one_call(self) -> str:
        return self._exchange(_CALLS[:1])

    @cached_property
    def _with_two_calls(self) -> str:
        return self._exchange(_CALLS)

    def _exchange(self, calls: Sequence[Call]) -> str:
        results = [Turn("tool", _RESULT, call_id=call.id, name="tool") for call in calls]
        turns = Turn("user", "Go."), Turn("assistant", "", tuple(calls)), *results
        return self._render([turn.message for turn in turns])


def _with_calls_as_text(message: Mapping[str, Any]) -> dict[str, Any]:
    """SmolLM3's template teaches the model how to write a call, but takes one only as text."""
    calls = [Call(**call["function"]) for call in message.get("tool_calls", ())]
    rest = {key: own for key, own in message.items() if key != "tool_calls"}
    return rest | {"content": with_calls(message["content"], calls)}
