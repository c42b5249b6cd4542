"""Going on from the middle of a stored response, with words of one's own put in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from interp.arguments import checked
from interp.engine.programs.sampling import Task
from interp.engine.requests import Hook
from interp.errors import ForelensError
from interp.store.digests import digest
from interp.text.chat import Chat
from interp.text.cursor import Cursor
from interp.trace import Trace
from steering.cost import Lengths, Tokens
from steering.identity import fingerprint
from steering.patches import require_sentences
from steering.policies import Policy
from steering.response import Candidate, Response


@checked
@dataclass(frozen=True, eq=False)
class Continuation(Policy):
    """The first `step` sentences of `trace`, then `text`, then whatever the model writes.

    `replaced` rewrites some of the kept sentences, which count from 1. "" leaves one out.
    """

    trace: Trace
    step: int
    text: str = ""
    hooks: Sequence[Hook] = ()
    replaced: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.trace.response_ids:
            raise ForelensError(
                "This imported response is only text, with no tokens to go on from."
            )
        last = len(self.trace.ends)
        if not 0 <= self.step <= last:
            raise ForelensError(f"This response has steps 0 to {last}, and no step {self.step}.")

        for number in self.replaced:
            if not 1 <= number <= self.step:
                raise ForelensError(
                    f"Step {self.step} keeps sentences 1 to {self.step}, and no sentence {number}."
                )

    @property
    def untouched(self) -> "Continuation":
        """The same step with nothing changed."""
        changed = self.text or self.hooks or self.replaced
        return Continuation(self.trace, self.step) if changed else self

    @property
    def origin(self) -> dict[str, Any]:
        hooks = ", ".join(name if isinstance(name, str) else "a filter" for name, _ in self.hooks)
        return {
            "trace": self.trace.key,
            "response": int(self.trace.response),
            "step": int(self.step),
            "text": self.text,
            "replaced": {str(number): self.replaced[number] for number in sorted(self.replaced)},
            "hooks": hooks,
        }

    def describe(self) -> dict[str, Any]:
        named = {"method": "branch", "direction": None, "setting": f"step {self.step}"}
        return named | self.origin | {"hooks": fingerprint(tuple(self.hooks))}

    @property
    def key(self) -> str:
        return digest(self.describe())  # the trace counts by its tokens, and not by its grade

    def tokens(self, lengths: Lengths) -> Tokens:
        return Tokens(len(self.trace.response_ids) - [0, *self.trace.ends][self.step])

    def streams(self, response: Response, drawn: Sequence[Candidate]) -> list[int]:
        """Those of the trace's own rollouts, so that with no text these are the same ones."""
        own = response.task.rollout_stream(self.trace, self.step, response.number)
        return [] if drawn else [own]

    def given(self, task: Task) -> list[int]:
        if task.cursor.rules.prompt_ids != self.trace.prompt_ids:
            raise ForelensError("That response was written to another prompt, or by another model.")
        assert task.chat is not None
        self._require_markers(task.cursor)
        cursor = task.cursor.fork()
        for token in self._tokens(task.chat):
            allowed = cursor.forced[:1] or cursor.choice
            if cursor.ended or (allowed and token not in allowed):
                raise ForelensError(
                    f"The text does not fit at step {self.step}: it runs past max_tokens, the "
                    "reasoning budget or the scaffold's last sentence."
                )
            cursor.push(token)
        if cursor.ended:
            raise ForelensError(f"The response has ended by step {self.step}. Take an earlier one.")
        require_sentences(self.hooks, cursor.rules.prompt_ids + cursor.tokens)
        return cursor.tokens

    def _tokens(self, chat: Chat) -> Iterator[int]:
        """A sentence that is kept keeps the very tokens that were drawn for it."""
        for number, span in enumerate(pairwise([0, *self.trace.ends[: self.step]]), 1):
            new = self.replaced.get(number)
            yield from self.trace.response_ids[slice(*span)] if new is None else chat.encode(new)
        yield from chat.encode(self.text)

    def _require_markers(self, start: Cursor) -> None:
        """Without its opening marker, all of the reasoning would pass for the answer."""
        opens, first = start.rules.format.opens, self.replaced.get(1)
        if self.step == 0 and self.text:
            first = self.text
        written = "".join(self.trace.sentences[:1])
        if opens and first is not None and opens in written and opens not in first:
            raise ForelensError(
                f"The response opens its reasoning with {opens!r} in its first sentence, so "
                "begin the new text with that."
            )
