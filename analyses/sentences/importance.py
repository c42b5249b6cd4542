"""Which sentences move the outcome, by rollouts, by the probe and by forced answers."""

from typing import Any

import numpy as np
import pandas as pd

from analyses.sentences.trajectories import trajectory
from interp.stats.intervals import mean_interval
from interp.stats.rows import response_ids
from interp.text.formats import TIME_IS_UP, get_format
from interp.text.sentences import has_words

RANKED = 10
SHORTLIST = 3  # sentences of a response that someone would go on to resample
_WHERE = ["split", "prompt", "response", "step", "part", "text"]
_CHANGE = ["after", "change", "change_low", "change_high", "jump"]
# The cheaper estimates of the measured chance, and their columns.
READINGS = {"probe": "predicted", "forced": "forced"}


def with_importance(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns of `trajectory`, and for each sentence:

    change (_low, _high)       the probability after it less that before, where both are measured
    importance (_low, _high)   the size of that change
    predicted_change           the same change in the probe's reading
    forced_change              and in the forced answer
    """
    now = trajectory(rows)
    columns = ["probability", "low", "high", *READINGS.values()]
    before = now[columns].groupby(response_ids(now)).shift()
    change = now["probability"] - before["probability"]
    # Newcombe's interval for a difference, from the two rates' own.
    low = change - np.hypot(now["probability"] - now["low"], before["high"] - before["probability"])
    high = change + np.hypot(
        now["high"] - now["probability"], before["probability"] - before["low"]
    )
    return now.assign(
        change=change,
        change_low=low,
        change_high=high,
        importance=change.abs(),
        importance_low=np.maximum(low, -high).clip(lower=0),
        importance_high=np.maximum(high, -low),
        **{f"{name}_change": now[name] - before[name] for name in READINGS.values()},
    )


def key_sentences(rows: pd.DataFrame, format: str, count: int = RANKED) -> list[dict[str, Any]]:
    """The run's most important, `by` rollouts and by each reading, from `with_importance`.

    Rollouts rank by the interval's lower end, so that few rollouts cannot win by their noise.
    A reading has no interval, so it ranks only each response's largest change. Bare markers such
    as `<think>` are skipped, since readings shift there whatever the outcome.
    """
    reasoning = _reasoning(rows)
    measured = reasoning[reasoning["importance_low"] > 0]
    leading = measured.nlargest(count, ["importance_low", "importance"])
    ranked = {"rollouts": leading.assign(after=leading["probability"])}
    words = reasoning["text"].map(get_format(format).without_markers)
    worded = reasoning[words.map(has_words).astype(bool)]
    for by, name in READINGS.items():
        read = _read(worded, name).query("size > 0").sort_values("size", ascending=False)
        own = read.drop_duplicates(["prompt", "response"]).head(count)
        changes = {"change": own[f"{name}_change"], "change_low": None, "change_high": None}
        # Marked as a jump only if the rollouts moved the same way as the reading.
        agrees = own["change"] * own[f"{name}_change"] > 0
        ranked[by] = own.assign(after=own[name], jump=own["jump"] & agrees, **changes)
    return [
        {"by": by, **row, "before": row["after"] - row["change"]}
        for by, own in ranked.items()
        for row in own[[*_WHERE, *_CHANGE]].to_dict("records")
    ]


def jumps_found(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """How often a measured jump is the `first` of its response by each reading, or `shortlisted`.

    `rows` come from `with_importance`.
    """
    found = {by: _jumps_found(_read(_reasoning(rows), name)) for by, name in READINGS.items()}
    return [{"by": by, **own} for by, own in found.items() if own]


def _jumps_found(read: pd.DataFrame) -> dict[str, Any] | None:
    if not read["jump"].any():
        return None
    sizes = read["size"].groupby(response_ids(read))
    # Tied sentences take the worst of their places, so a flat reading finds nothing.
    places = sizes.rank(method="max", ascending=False)
    jumps = read.assign(place=places, among=sizes.transform("size"))[read["jump"]]
    shares = {
        "first": jumps["place"] == 1,
        "first_by_chance": 1 / jumps["among"],
        "shortlisted": jumps["place"] <= SHORTLIST,
        "shortlisted_by_chance": (SHORTLIST / jumps["among"]).clip(upper=1),
    }
    found: dict[str, Any] = {"jumps": len(jumps)}
    for name, values in shares.items():
        # Each jump counts once, and the interval resamples whole prompts.
        found |= mean_interval(values, jumps.index, jumps["group"], rate=True).columns(name)
    return found


def _read(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """With the `size` of a reading's change. For the probe, training prompts are left out."""
    unseen = rows[(rows["split"] != "train") | (name != "predicted")]
    return unseen.assign(size=unseen[f"{name}_change"].abs()).dropna(subset="size")


def _reasoning(rows: pd.DataFrame) -> pd.DataFrame:
    """The model's own reasoning: not its answer, nor the phrase that a budget closes it with."""
    is_ours = rows["text"].str.contains(TIME_IS_UP, regex=False)
    return rows[~rows["part"].isin(["prompt", "answer"]) & ~is_ours]
