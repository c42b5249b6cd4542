"""A probe and its rivals as monitors: thresholds set on held-out readings, and tried on others."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from analyses.probes.alarms import Readings, monitor_rows, room_for, threshold_for
from analyses.probes.assessment import cross_fitted
from analyses.probes.baselines import RIVALS
from analyses.probes.text_features import NoEncoder
from analyses.probes.trial import HeldOut, Trial
from interp.errors import ForelensError
from interp.progress import Progress
from interp.stats.rows import forced_answers, last_rows

# A constant cannot sound, and calibrating the forced answer does not change when it does.
_NO_MONITORS = ("half", "train_mean", "forced_answer")
# A frame of readings has these columns, as far as they are known, and then one for each reader.
_RESPONSE = ["prompt", "group", "response", "grade"]
_PLACE = ["step", "part", "written", "unstated", "validation"]


def held_out_readings(trial: Trial, progress: Progress) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each response's highest, to set the thresholds by, and those of every test row.

    The first are of the validation prompts, and of the training prompts by fits that left them out.
    """
    folds = list(cross_fitted(trial, same_penalty=True)) if trial.probe.kind == "prediction" else []
    tick = progress.stage("Fitting rivals", 1 + len(folds))
    final = _readers(trial)
    frames = [_frame(trial.val.rows, {name: own.val for name, own in final.items()})]
    tick(1)
    for _, fold in folds:
        found = {name: own for name, own in _readers(fold).items() if name in final}
        frames.append(_frame(fold.test.rows, {n: _rescaled(found[n], final[n]) for n in found}))
        tick(1)
    highest = pd.concat(frames).groupby(_RESPONSE, as_index=False, dropna=False)[[*final]].max()
    highest["validation"] = highest["prompt"].isin(trial.val.rows["prompt"])
    return highest, _frame(trial.test.rows, {name: own.test for name, own in final.items()})


def _frame(rows: pd.DataFrame, readings: Readings) -> pd.DataFrame:
    return rows.filter(_RESPONSE + _PLACE).assign(**readings)


def _readings_in(frame: pd.DataFrame) -> Readings:
    return {name: frame[name].to_numpy(float) for name in frame if name not in _RESPONSE + _PLACE}


def _readers(trial: Trial) -> dict[str, HeldOut]:
    """A probe's readings are as `generate` gives them, since its threshold is saved with it."""
    probes = {"probe": trial.probe}
    if trial.probe.uses_forced_answers:
        probes["activations"] = trial.probe.without_forced_answers()
    found = {
        n: HeldOut(own.predict(trial.val), own.predict(trial.test)) for n, own in probes.items()
    }
    for name in (name for name in RIVALS if name not in _NO_MONITORS):
        with suppress(NoEncoder):
            if own := RIVALS[name](replace(trial, parts=["all"])):
                found[name] = own["all"]
    return found


def _rescaled(fold: HeldOut, final: HeldOut) -> np.ndarray:
    """Two fits differ in level and in confidence. Their validation readings show by how much."""
    ours, theirs, read = (
        logit(own.clip(1e-15, 1 - 1e-15)) for own in (fold.val, final.val, fold.test)
    )
    deviations = (read - ours.mean()) / max(ours.std(), 1e-9)
    return expit(theirs.mean() + theirs.std() * deviations)


def monitored(highest: pd.DataFrame, test: pd.DataFrame, false_alarms: float) -> dict[str, Any]:
    """`monitor` has a row for each reader, and `alarm` says what they rest on."""
    readings = _readings_in(highest).items()
    thresholds = {name: _threshold(highest, own, false_alarms) for name, own in readings}
    return _tried(
        test, thresholds, {"false_alarms": false_alarms, **room_for(highest, false_alarms)}
    )


def _threshold(highest: pd.DataFrame, readings: np.ndarray, false_alarms: float) -> float | None:
    """Other fits only stand in for the probe, so its own readings decide if they are enough.

    If not, they still set a floor: their plain rate of false alarms must keep to the limit too.
    """
    is_own = highest["validation"].to_numpy(bool)
    if (exact := threshold_for(highest[is_own], readings[is_own], false_alarms)) is not None:
        return exact
    if (pooled := threshold_for(highest, readings, false_alarms)) is None:
        return None
    quiet = np.sort(readings[is_own & (highest["grade"] == 0).to_numpy()])[::-1]
    return max([pooled, *quiet[int(false_alarms * len(quiet)) :][:1].tolist()])


def tried_on(trial: Trial, found: Mapping[str, Any]) -> dict[str, Any]:
    """The thresholds that were `found`, on the trial's test rows less the prompts that set them."""
    seen = {
        split.prompts[id].transcript
        for split in (trial.train, trial.val)
        for id in split.rows["prompt"].unique()
    }
    prompts = trial.test.rows["prompt"]
    is_shared = prompts.map(lambda id: trial.test.prompts[id].transcript in seen)
    if is_shared.all():
        raise ForelensError("The probe or its threshold was fitted on every one of these prompts.")
    other = trial.test.select(~is_shared)
    trial = replace(trial, test=other, prompts={**trial.prompts, **other.prompts})
    thresholds = {row["reader"]: row["threshold"] for row in found["monitor"]}
    if np.isnan(forced_answers(other.rows)).all():
        trial = replace(trial, probe=trial.probe.without_forced_answers())
        thresholds["probe"] = thresholds.get("activations", thresholds["probe"])
    readings = {name: own.test for name, own in _readers(trial).items() if name in thresholds}
    about = found["alarm"] | {"shared_prompts": prompts[is_shared].nunique()}
    return _tried(_frame(other.rows, readings), thresholds, about)


def _tried(
    test: pd.DataFrame, thresholds: Mapping[str, Any], about: dict[str, Any]
) -> dict[str, Any]:
    grades = test["grade"][last_rows(test)]
    counts = {
        "tried": len(grades),
        "ones": int((grades == 1).sum()),
        "zeros": int((grades == 0).sum()),
    }
    findable = {"findable": "unstated" in test}
    return {
        "monitor": monitor_rows(test, _readings_in(test), thresholds),
        "alarm": about | counts | findable,
    }
