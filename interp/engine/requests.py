"""What a program may ask of the engine, and what it gets back.

A program is a generator. It yields a `Draw` and receives its branches, or yields a `Read` and
receives a `Reading`. A list of them is computed together, and answered by a list.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

from jaxtyping import Float
from torch import Tensor

from interp.text.cursor import Cursor

Residual = Float[Tensor, "layer d_model"]
Hook = tuple[str | Callable[[str], bool], Callable[..., Any]]  # as TransformerLens takes one


class Edit(Protocol):
    """A change to the residual stream at the tokens of some parts of a conversation."""

    @property
    def layers(self) -> tuple[int, ...]: ...

    def acts_on(self, part: str) -> bool: ...

    def apply(self, residual: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]: ...


class Tail:
    """While a program holds this, the engine tries to keep what it computed for that branch."""


@dataclass(eq=False)
class Trunk:
    """Tokens that many rows continue from. `edited` says at which of them `edit` acts."""

    tokens: list[int]
    edit: Edit | None = None
    edited: list[bool] = field(default_factory=list)
    tail: Tail | None = None

    def __post_init__(self) -> None:
        self.edited = self.edited or [False] * len(self.tokens)

    @staticmethod
    def of_prompt(cursor: Cursor, edit: Edit | None = None) -> "Trunk":
        ids = cursor.rules.prompt_ids
        return Trunk(ids, edit, [edit is not None and edit.acts_on("prompt")] * len(ids))

    def up_to(self, length: int) -> "Trunk":
        return Trunk(self.tokens[:length], self.edit, self.edited[:length], self.tail)

    def edits(self, positions: range) -> list[Edit | None]:
        return [self.edit if self.edited[position] else None for position in positions]

    def extended(self, branch: "Branch") -> "Trunk":
        tokens, edited = self.tokens + branch.tokens, self.edited + branch.edited
        return Trunk(tokens, self.edit, edited, branch.tail)


@dataclass(frozen=True, eq=False)
class Draw:
    """One continuation for each random stream, from where `cursor` stands in the trunk."""

    trunk: Trunk
    cursor: Cursor
    streams: Sequence[int]
    one_sentence: bool = False
    read: bool = False  # take residuals at the start, at sentence ends and over the answer
    keep_tail: bool = False  # as a sentence always does
    told: Sequence[int] = ()  # written first, in one pass and with no edit
    # Given a row's place in `streams` and its branch, at each sentence end and when the row has
    # ended. What it returns is emitted, unless that is None.
    report: Callable[[int, "Branch"], Any] | None = None

    @cached_property
    def cut(self) -> int:
        return len(self.cursor.rules.prompt_ids) + len(self.cursor.tokens)

    @cached_property
    def room(self) -> int:
        """The most tokens that one continuation holds, unless a tool call passes the cap."""
        rules = self.cursor.rules
        left = rules.limit - len(self.cursor.tokens)
        return min(left, rules.sentence_cap + len(rules.closing)) if self.one_sentence else left


@dataclass
class Branch:
    cursor: Cursor
    tokens: list[int] = field(default_factory=list)
    edited: list[bool] = field(default_factory=list)
    logprob: float = 0.0  # of the freely drawn tokens, at temperature 1 and with no truncation
    odds: float | None = None  # the chance of a scaffold's first word, when it was drawn
    # The log-probabilities of the cursor's choice of words then, over the temperature.
    choice_logits: Sequence[float] = ()
    choice_mass: float = 1.0  # the probability that those words held together
    residuals: list[Residual] = field(default_factory=list)  # at the cut and sentence ends; on CPU
    answer_sum: Residual | None = None
    tail: Tail | None = None

    def copy(self) -> "Branch":
        lists = {name: getattr(self, name).copy() for name in ("tokens", "edited", "residuals")}
        return replace(self, cursor=self.cursor.fork(), **lists)


@dataclass(frozen=True, eq=False)
class Read:
    """One pass over known tokens."""

    trunk: Trunk
    positions: Sequence[int] = ()  # take residuals here
    summed: Sequence[int] = ()  # add up the residuals here
    scored: Sequence[int] = ()  # add up the log-probabilities of the tokens here
    # A mean runs from the position before. The first has none, and runs from here or is alone.
    start: int | None = None

    @property
    def first_position(self) -> int:
        wanted = [*self.positions, *self.summed, *(position - 1 for position in self.scored)]
        wanted += [] if self.start is None else [self.start]
        return min(wanted, default=len(self.trunk.tokens) - 1)


@dataclass
class Reading:
    residuals: list[Residual] = field(default_factory=list)
    residual_sum: Residual | None = None
    logprob: float = 0.0


@dataclass(frozen=True)
class Emit:
    """Hands a value to the engine's caller while the program carries on."""

    value: Any


T = TypeVar("T")
Program = Generator[Draw | Read | list[Draw] | list[Read] | Emit, Any, T]
