"""Sampling until a run has enough positives. Each round adds one response to every prompt.

A run stops on a round that holds a positive, so counting that round would overstate the rate.
Without it the rate is unbiased: the earlier rounds could have come in any order. For a round of
one response this is Haldane's estimate, (k - 1) / (n - 1).
"""

from collections.abc import Mapping
from typing import NamedTuple

from interp.trace import Trace


class Rounds(NamedTuple):
    extra: int = 0  # beyond the responses that the settings ask for
    ahead: int = 0  # that are likely to be needed too, and so can share the batch


def rounds_for(
    positives: int, most: int, planned: Mapping[str, int], stored: Mapping[tuple[str, int], Trace]
) -> Rounds:
    """`planned` has each prompt's number of responses, and `most` is the limit on that."""
    ones, room = 0, max(0, most - max(planned.values(), default=most))
    wanted = [(id, number) for id, count in planned.items() for number in range(count)]
    for extra in range(room + 1):
        if extra:
            wanted = [(id, count + extra - 1) for id, count in planned.items()]
        found = [trace for key in wanted if (trace := stored.get(key)) and not trace.pending]
        if len(found) < len(wanted):
            so_far = max(planned.values()) + extra - 1
            likely = so_far * min(1, (positives - ones) / (2 * ones + 2))
            return Rounds(extra, min(room - extra, int(likely)) * (extra > 0))
        if (ones := ones + sum(trace.grade == 1 for trace in found)) >= positives:
            break
    return Rounds(extra)
