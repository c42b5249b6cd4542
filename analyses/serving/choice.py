"""One choice of a reply: sentences in, and the reasoning, the answer and its tool calls out."""

import json
import secrets
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from analyses.serving.models import Prepared
from interp.text.calls import Call
from interp.trace import Trace
from steering import Sentence


class Choice:
    """`add` and `end` each return what is new, as a chunk's choice. `whole` is their sum."""

    def __init__(self, index: int, request: Prepared) -> None:
        self.index, self.request = index, request
        self.cursor = request.task.cursor.fork()
        self.readings: list[dict[str, Any]] = []
        self.finish_reason: str | None = None
        self._stop_reason: str | None = None  # a stop string, or "alarm"
        self._skips_reasoning = False
        self._reasoning = self._content = ""
        self._calls: list[dict[str, Any]] = []

    def add(self, sentence: Sentence) -> dict[str, Any]:
        self._push(sentence.tokens)
        reading = {name: getattr(sentence, name) for name in ("text", "part", "reading", "alarm")}
        reading["rejected"] = [{"text": text, "reading": own} for text, own in sentence.rejected]
        self.readings.append(reading)
        if sentence.alarm and self.request.asked.stop_at_alarm:
            self.finish_reason, self._stop_reason = "content_filter", "alarm"
        return self._chunk([reading])

    def end(self, trace: Trace) -> dict[str, Any]:
        self._push(trace.response_ids[len(self.cursor.tokens) :])
        self.finish_reason = "stop" if self.cursor.ended == "end" else "length"
        return self._chunk([])

    @property
    def whole(self) -> dict[str, Any]:
        content = None if self._calls and not self._content else self._content
        message: dict[str, Any] = {"role": "assistant", "content": content}
        message |= _both_names(self._reasoning or None)
        message |= {"tool_calls": self._calls} if self._calls else {}
        return self._with({"message": message, "readings": self.readings})

    @property
    def reasoning_tokens(self) -> int:
        start = 0 if self._skips_reasoning else self.cursor.answer_start
        return len(self.cursor.tokens) if start is None else start

    def _push(self, tokens: Sequence[int]) -> None:
        cursor = self.cursor
        for token in tokens:
            if len(cursor.tokens) == self.request.chat.decoding.max_tokens:
                self.finish_reason = "length"  # only a scaffold does not stop there by itself
                return
            cursor.push(token)
            if cursor.ended != "length":  # where the cursor gives up on an unmarked answer
                self._skips_reasoning = cursor.answer_start == 0

    def _parts(self) -> tuple[str, str]:
        cursor, format = self.cursor, self.cursor.rules.format
        answer = cursor.answer
        if answer is None:
            answer = cursor.text if self._skips_reasoning else ""
        reasoning = self.request.opening + cursor.text[: len(cursor.text) - len(answer)]
        answer = answer.partition(format.after_answer)[0] if format.after_answer else answer
        return format.without_markers(reasoning).strip(), answer.lstrip()

    def _chunk(self, readings: list[dict[str, Any]]) -> dict[str, Any]:
        reasoning, answer = self._parts()
        answer = self._until_stop(answer)
        content, calls = self._without_calls(answer)
        delta: dict[str, Any] = {"role": "assistant"} if readings == self.readings else {}
        if new := _beyond(self._reasoning, reasoning):
            delta |= _both_names(new)
        if new := _beyond(self._content, content := content.strip()):
            delta["content"] = new
        self._reasoning, self._content = reasoning, content
        if calls and self.finish_reason != "content_filter":  # a client would carry them out
            self._calls = list(map(_as_openai, calls))
            delta["tool_calls"] = [{"index": n} | call for n, call in enumerate(self._calls)]
            self.finish_reason = (
                "tool_calls" if self.finish_reason == "stop" else self.finish_reason
            )
        return self._with({"delta": delta, "readings": readings})

    def _until_stop(self, answer: str) -> str:
        """Text that may turn out to begin a stop string is held back."""
        stops = self.request.asked.stop
        if found := min(((answer.find(one), one) for one in stops if one in answer), default=None):
            if self.finish_reason != "content_filter":
                self.finish_reason, self._stop_reason = "stop", found[1]
            return answer[: found[0]]
        begun = (n for one in stops for n in range(len(one)) if answer.endswith(one[:n]))
        return answer if self.finish_reason else answer[: len(answer) - max(begun, default=0)]

    def _without_calls(self, answer: str) -> tuple[str, list[Call]]:
        """Calls are given at the end. Until then, all from the first is held back."""
        if not (syntax := self.request.syntax):
            return answer, []
        if self.finish_reason:
            return syntax.parse(answer, self.request.prompt.tools)
        return answer[: syntax.start_in(answer)], []

    def _with(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields |= {"finish_reason": self.finish_reason, "stop_reason": self._stop_reason}
        if self.finish_reason and self.request.asked.return_token_ids:
            fields["token_ids"] = self.cursor.tokens
        return {"index": self.index, "logprobs": None} | fields


def _beyond(sent: str, now: str) -> str:
    """`now` begins with what was sent, unless a late marker has made an answer into reasoning."""
    return now[len(commonprefix([sent, now])) :]  # noqa: RUF071, as these are texts and no paths


def _both_names(reasoning: str | None) -> dict[str, str | None]:
    """vLLM has the first, and older clients read the second."""
    return {"reasoning": reasoning, "reasoning_content": reasoning}


def _as_openai(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    # Mistral's templates accept only ids of nine letters and digits.
    return {"id": secrets.token_hex(5)[:9], "type": "function", "function": function}
