"""Dense and sparse probes at one layer, hook and pool."""

from collections.abc import Mapping

from analyses.probes.assessment import detection
from analyses.probes.standings import as_lead, compared, scored
from analyses.probes.trial import Predictions, Trial
from interp.activations import Activations
from interp.probing.fit import fit_probe
from interp.probing.probes import Probe
from interp.stats.scores import Row, Scorer


def same_place_rows(
    train: Activations, val: Activations, test: Activations, sparse: Mapping[str, Probe]
) -> list[Row]:
    """Each `reader`'s scores by part, with dense prediction's `lead`. `sparse` is by target."""
    probes: dict[str, Probe] = {}
    for target, probe in sparse.items():
        rows = train.where(part="answer" if target == "detection" else "all")
        probes |= {target: fit_probe(rows, probe.layer, val=val), f"sae_{target}": probe}
    if "prediction" not in probes:
        return []
    trial, scorer, found = Trial(train, val, test, probes["prediction"]), Scorer(test.rows), []
    by_reader = {name: readings_on_test(trial, probe, name) for name, probe in probes.items()}
    for name, own in by_reader.items():
        gaps = compared(scorer, by_reader["prediction"], own)
        for row, gap in zip(scored(scorer, own), gaps, strict=True):
            found.append({"reader": name, **row, **({} if name == "prediction" else as_lead(gap))})
    return found


def readings_on_test(trial: Trial, probe: Probe, name: str) -> dict[str, Predictions]:
    """By part, calibrated as a rival's are."""
    read = detection(trial, probe) if name.endswith("detection") else trial.read_by(probe)
    return {part: own.test for part, own in read.items()}
