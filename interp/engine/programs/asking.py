"""Writing a few tokens after a prefix, to see what the model makes of them."""

from collections.abc import Sequence
from dataclasses import replace

from interp.engine.requests import Branch, Draw, Trunk
from interp.text.cursor import Cursor

_ANY_STREAM = (0,)  # only the odds are kept, never the word that is drawn at them


def ask(trunk: Trunk, at: Cursor, told: Sequence[int] = (), words: Sequence[int] = ()) -> Draw:
    """Its one branch has the odds of `words` after `told`, or with none, the residuals there."""
    cursor: Cursor = _Asking(at, told, words)
    if len(trunk.tokens) == len(cursor.rules.prompt_ids) and len(told) > 1:
        # As part of the trunk they are kept, for a second question that begins alike.
        known = Branch(
            cursor.after(told[:-1]), list(told[:-1]), [False] * (len(told) - 1), tail=trunk.tail
        )
        trunk, cursor, told = trunk.extended(known), known.cursor, told[-1:]
    return Draw(trunk, cursor, _ANY_STREAM, read=not words, told=told)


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
