"""Which rows of a frame of prefixes are which. `Activations.rows` describes the columns."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from interp.errors import ForelensError, unknown

THIRDS = ("early", "middle", "late")
_PARTS = ("prompt", *THIRDS, "answer")
_PARTS_NAMED = {part: (part,) for part in _PARTS} | {"reasoning": THIRDS, "all": _PARTS}


def in_part(rows: pd.DataFrame, *names: str) -> Bool[np.ndarray, " row"]:
    """The rows of these parts. `reasoning` and `all` span several, and `unstated` is a column."""
    found = np.zeros(len(rows), dtype=bool)
    for name in names:
        if name in _PARTS_NAMED:
            found |= rows["part"].isin(_PARTS_NAMED[name]).to_numpy()
        elif name != "unstated":
            raise unknown("part", name, [*_PARTS_NAMED, "unstated"])
        elif name in rows:
            found |= rows[name].to_numpy(bool)
    return found


def graded_in(rows: pd.DataFrame, part: str) -> Bool[np.ndarray, " row"]:
    """The rows of a part whose response has an outcome."""
    return in_part(rows, part) & rows["outcome"].notna().to_numpy()


def labelled(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The rows that can be fitted to or scored against."""
    if "label" not in rows or "weight" not in rows:
        raise ForelensError("These rows have no labels yet; fill them in with with_labels.")
    label = rows["label"].to_numpy(float)
    usable = ~np.isnan(label) & (rows["weight"].to_numpy(float) > 0)
    if ((label[usable] < 0) | (label[usable] > 1)).any():
        raise ForelensError("A label is a probability, so it must lie between 0 and 1.")
    return usable


def response_ids(rows: pd.DataFrame) -> Int[np.ndarray, " row"]:
    """Numbers each (prompt, response) from zero, in order of appearance."""
    return rows.groupby(["prompt", "response"], sort=False, observed=True).ngroup().to_numpy()


def last_rows(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    steps = rows["step"]
    return (steps == steps.groupby(response_ids(rows)).transform("max")).to_numpy()


def final_answer_rows(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The rows that end an answer. They hold the response's drawn grade, not rollouts."""
    return last_rows(rows) & (rows["part"] == "answer").to_numpy()


def forced_answers(rows: pd.DataFrame) -> Float[np.ndarray, " row"]:
    """NaN where there is none."""
    return rows["forced"].to_numpy(float) if "forced" in rows else np.full(len(rows), np.nan)
