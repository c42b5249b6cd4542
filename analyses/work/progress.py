"""How library code reports, since it prints nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt


class Progress:
    """Silent. The command line passes one that draws bars."""

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        """A stage begins; the function returned is told how many more items are done."""
        return lambda _done: None

    def more(self, items: int) -> None:
        """The stage has found more to do."""

    def tokens(self, done: int, expected: float | None) -> None:
        """The tokens that this stage has computed, and about how many it will in all."""

    def show(self, title: str, text: str) -> None:
        """A text for the user to check, with its line breaks."""

    def note(self, text: str) -> None:
        """Something that the user should know, such as the name of a damaged file."""


@dataclass
class TokenCount:
    """How many tokens a stage will take, judged from its rows as they finish."""

    rows: int
    foreseen: float  # from the lengths of responses that the run already has
    done: int = 0
    finished_rows: int = 0
    finished_tokens: int = 0

    @property
    def expected(self) -> float | None:
        share = self.finished_rows / self.rows
        if self.foreseen and (share < 0.5 or not self.finished_tokens):
            return max(self.foreseen, self.done)
        if share < 0.1 and self.finished_rows < 100:
            return None
        # Short rows finish first, so their mean is too low. Charging them with the tokens of the
        # rows in flight makes it too high. The two meet as the stage goes on.
        return max(sqrt(self.finished_tokens * self.done) / share, self.done)
