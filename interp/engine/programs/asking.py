"""Writing a few tokens after a prefix, to see what the model makes of them."""

from collections.abc import Sequence
from dataclasses import replace

from interp.engine.requests import Draw, Trunk
from interp.text.cursor import Cursor

_ANY_STREAM = (0,)  # only the odds are kept, never the word that is drawn at them


def ask(trunk: Trunk, at: Cursor, told: Sequence[int] = (), words: Sequence[int] = ()) -> Draw:
    """Its one branch has the odds of `words` after `told`, or with none, the residuals there."""
    return Draw(trunk, _Asking(at, told, words), _ANY_STREAM, read=not words, told=told)


class _Asking(Cursor):
    def __init__(self, at: Cursor, told: Sequence[int], words: Sequence[int]) -> None:
        so_far, length = at.rules.prompt_ids + at.tokens, len(told) + bool(words)
        super().__init__(replace(at.rules, prompt_ids=so_far, limit=length, scaffold=None))
        self._words, self.ends = tuple(words), (len(told),)
        self.ended = None if length else "end"

    @property
    def choice(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return self._words

    def push(self, token: int) -> None:
        self.tokens.append(token)
        self.ended = "end" if len(self.tokens) == self.rules.limit else None
