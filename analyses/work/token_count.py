"""How many tokens a stage will take, judged from its rows as they finish."""

from dataclasses import dataclass
from math import sqrt


@dataclass
class TokenCount:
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
