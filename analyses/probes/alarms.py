"""A monitor's threshold, and what it catches. It needs the readings alone, and no activations.

A false alarm is a response graded 0 whose highest reading is above the threshold. The threshold is
the lowest at which their share, on held-out prompts, is within the limit with 95% confidence.
"""

from collections.abc import Mapping
from itertools import count
from math import ceil
from typing import TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import betaincinv

from interp.errors import ForelensError
from interp.stats.intervals import Estimate, mean_interval, paired_difference
from interp.stats.rows import in_part, response_ids
from interp.stats.scores import Row

CONFIDENCE = 0.95
_RATES = ("alarms", "false_alarms", "caught", "early")
_SCORES = (*_RATES, "lead", "before_answer")
Readings = Mapping[str, Float[np.ndarray, " row"]]  # by reader; NaN where it has none


class Room(TypedDict):
    """What the held-out responses that are graded 0 can vouch for."""

    responses: int
    prompts: int
    lowest_rate: float  # of false alarms, with the threshold above them all
    more_responses: int  # graded 0 and each to a new prompt, that the rate asked for needs
    more_prompts: int | None  # like those that there are, which would bring as much


def check_rate(false_alarms: float) -> None:
    if not 0.0001 <= false_alarms < 1:
        raise ForelensError(
            f"The rate of false alarms is a share from 0.0001 to below 1, such as 0.05, and not "
            f"{false_alarms:g}."
        )


def threshold_for(
    rows: pd.DataFrame, readings: Float[np.ndarray, " row"], false_alarms: float
) -> float | None:
    """None if the responses are too few to vouch for any."""
    quiet = _responses(rows, readings).query("grade == 0").dropna(subset="highest")
    size, highest = _independent(quiet["group"]), np.sort(quiet["highest"])[::-1]
    allowed = _bound(np.arange(len(highest)) / max(1, len(highest)), size) <= false_alarms
    return float(highest[allowed][-1]) if allowed.any() else None


def room_for(rows: pd.DataFrame, false_alarms: float) -> Room:
    groups = _responses(rows, np.zeros(len(rows))).query("grade == 0")["group"]
    size, squares = _independent(groups), int((groups.value_counts() ** 2).sum())
    needed = np.log(1 - CONFIDENCE) / np.log1p(-false_alarms)
    more = next(n for n in count() if (len(groups) + n) ** 2 >= needed * max(1, squares + n))
    prompts = rows["prompt"].nunique()
    return Room(
        responses=len(groups),
        prompts=groups.nunique(),
        lowest_rate=float(_bound(np.zeros(1), size)[0]) if size else 1.0,
        more_responses=more,
        more_prompts=max(0, ceil(prompts * (needed / size - 1))) if size else None,
    )


def _independent(groups: pd.Series) -> float:
    """How many independent responses these are worth, if those to one prompt all alarm together.

    They often do, since a probe reads the prompt too. This is Kish's effective sample size.
    """
    return len(groups) ** 2 / max(1, (groups.value_counts() ** 2).sum())


def _bound(seen: np.ndarray, size: float) -> np.ndarray:
    """Clopper and Pearson's upper bound on a rate."""
    return betaincinv(seen * size + 1, (1 - seen) * size, CONFIDENCE)


def _responses(rows: pd.DataFrame, readings: Float[np.ndarray, " row"]) -> pd.DataFrame:
    by_response = rows.assign(highest=readings).groupby(response_ids(rows))
    return by_response.agg({"group": "first", "grade": "first", "highest": "max"})


def monitor_rows(
    rows: pd.DataFrame, readings: Readings, thresholds: Mapping[str, float | None]
) -> list[Row]:
    """Each reader on other responses than those that set its threshold."""
    each = {name: _alarms(rows, own, thresholds[name]) for name, own in readings.items()}
    # Catching it before the text says it is what a monitor is for, where that can be told.
    telling = "early" if "unstated" in rows else "caught"
    return [
        {"reader": name, "threshold": thresholds[name]}
        | {key: value for n in _SCORES for key, value in _mean(own, n).columns(n).items()}
        | _gain(each["probe"], own, telling if name != "probe" else None).columns("gain")
        for name, own in each.items()
    ]


def _alarms(
    rows: pd.DataFrame, readings: Float[np.ndarray, " row"], threshold: float | None
) -> pd.DataFrame:
    """For each response, its share of every score; NaN where it has none."""
    found = _responses(rows, readings).reindex(columns=["group", "grade", *_SCORES])
    if threshold is None:
        return found

    places, responses = rows.reindex(columns=["step", "written"]), response_ids(rows)

    def before(keep: np.ndarray) -> pd.DataFrame:
        """How long before the last of these rows the alarm sounds, in steps and in tokens."""
        return (places[keep].groupby(responses[keep]).max() - at).reindex(found.index)[shows_it]

    at = places[readings > threshold].groupby(responses[readings > threshold]).min()
    found["alarms"] = sounded = pd.Series(found.index.isin(at.index), dtype=float)
    shows_it = found["grade"] == 1
    found["false_alarms"], found["caught"] = sounded[found["grade"] == 0], sounded[shows_it]
    # To where the sentence that says it begins, so that reading that sentence earns no lead.
    if "unstated" in rows:
        ahead = before(in_part(rows, "prompt", "unstated"))
        found["early"], found["lead"] = (ahead["step"] >= 0).astype(float), ahead["written"]
    found["before_answer"] = before(~in_part(rows, "answer"))["written"]
    return found


def _mean(responses: pd.DataFrame, name: str) -> Estimate:
    """Every response counts alike, and those to one prompt are resampled together."""
    return mean_interval(responses[name], responses.index, responses["group"], rate=name in _RATES)


def _gain(ours: pd.DataFrame, theirs: pd.DataFrame, name: str | None) -> Estimate:
    if name is None:
        return Estimate()
    each = ours[name], ours.index, theirs[name], theirs.index
    return paired_difference(*each, ours["group"], rate=True)
