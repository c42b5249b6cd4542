"""Finding the longest prefix of a trunk that has been computed, so that none is computed twice."""

import numpy as np
from jaxtyping import Int

from interp.engine.requests import Edit, Trunk

Marks = Int[np.ndarray, " token"]


class Marker:
    """Marks each token with the edit that acted on it: equal marks have equal keys and values."""

    def __init__(self) -> None:
        self._numbers: dict[Edit | None, int] = {}

    def __call__(self, trunk: Trunk) -> Marks:
        tokens = np.array(trunk.tokens, dtype=np.int64)
        if trunk.edit is None:
            return tokens
        number = self._numbers.setdefault(trunk.edit, len(self._numbers) + 1)
        return tokens + (np.array(trunk.edited, dtype=np.int64) * number << 32)


def common_prefix(first: Marks, second: Marks) -> int:
    length = min(len(first), len(second))
    differs = np.flatnonzero(first[:length] != second[:length])
    return int(differs[0]) if len(differs) else length
