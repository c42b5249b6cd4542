"""Stopping the reasoning once its outcome can be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import expit

from interp.arguments import checked
from interp.errors import ForelensError
from interp.text.cursor import Cursor
from interp.text.formats import TIME_IS_UP
from steering.policies import Guided
from steering.response import Candidate, Response
from steering.scorers import Readable


@checked
@dataclass(frozen=True, eq=False)
class EarlyExit(Guided):
    """Closes the reasoning, as a budget does, at the first sentence whose reading is this sure."""

    probe: Readable
    threshold: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.5 <= self.threshold <= 1:
            raise ForelensError(f"A threshold lies between 0.5 and 1, not at {self.threshold}.")

    def describe(self) -> dict[str, Any]:
        return {
            "method": "early-exit",
            "direction": None,
            "setting": f"{self.threshold:g} {self.scorer.name}",
            "probe": self.scorer.key,
            "threshold": float(self.threshold),
        }

    def by_sentence(self, response: Response) -> bool:
        if response.cursor.rules.format.closes is None:
            raise ForelensError("Early exit needs a model that marks the end of its reasoning.")
        return _reasons_freely(response.cursor)

    def choose(self, response: Response, candidates: Sequence[Candidate]) -> int:
        [(branch, _, score)], chat = candidates, response.task.chat
        assert chat
        if _reasons_freely(branch.cursor) and expit(abs(score)) >= self.threshold:
            branch.cursor.forced = tuple(chat.encode(TIME_IS_UP + chat.format.forced_close))
        return 0


def _reasons_freely(cursor: Cursor) -> bool:
    return cursor.answer_start is None and not (cursor.forced or cursor.ended)
