"""A probe on trial, and the equal terms on which it and its rivals are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from analyses.probes.sweep import LEAST_SLOPE
from interp.activations import Activations
from interp.probing.fit import PENALTIES, fit_probe
from interp.probing.probes import Probe
from interp.stats.platt import FITTED, Platt
from interp.stats.rows import graded_in, labelled, response_ids
from interp.stats.scores import PARTS
from interp.text.prompt import Prompt

Predictions = Float[np.ndarray, " row"]


class HeldOut(NamedTuple):
    """A reader's probability for every validation row and every test row."""

    val: Predictions
    test: Predictions


ByPart = dict[str, HeldOut]  # what to score each part by


@dataclass(frozen=True)
class Trial:
    """A probe, and the splits that it was fitted, tuned and is scored on."""

    train: Activations
    val: Activations
    test: Activations
    probe: Probe
    seed: int = 0
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    parts: Sequence[str] = PARTS  # those to fit and calibrate for
    embedded: dict[str, Tensor] = field(default_factory=dict)  # by text, so that folds share them

    def refit(
        self, train: Activations, val: Activations | None = None, same_penalty: bool = False
    ) -> Probe:
        """A probe like this one, on other rows and of the activations alone."""
        probe, val = self.probe, self.val if val is None else val
        penalty = probe.settings.get("penalty")
        return fit_probe(
            train.pooled(probe.pool),
            probe.layer,
            val=val,
            architecture=probe.architecture,
            seed=self.seed,
            carries=[probe.settings.get("carry", 1.0)],
            penalties=[penalty] if same_penalty and penalty else PENALTIES,
        )

    def read_by(self, probe: Probe) -> ByPart:
        return self.calibrated(HeldOut(probe.predict(self.val), probe.predict(self.test)))

    def calibrated(self, read: HeldOut | ByPart) -> ByPart:
        """For each part, rescaled to the outcomes of that part's validation rows."""
        found = dict.fromkeys(self.parts, read) if isinstance(read, HeldOut) else dict(read)
        for part, own in found.items():
            if (known := graded_in(self.val.rows, part)).any():
                line = Platt.fit(
                    own.val[known], *outcomes_of(self.val.rows[known]), LEAST_SLOPE, FITTED
                )
                found[part] = HeldOut(line(own.val), line(own.test))
        return found


def outcomes_of(rows: pd.DataFrame) -> tuple[Predictions, np.ndarray]:
    """What a calibration is fitted to, and which response each row is of."""
    return rows["outcome"].to_numpy(float), response_ids(rows)


def can_predict_from(rows: pd.DataFrame) -> bool:
    """Whether a prediction probe could be fitted on these rows."""
    usable = rows[labelled(rows)]
    return bool(
        len(usable) and np.ptp(usable["label"]) >= 1e-9 and (usable["part"] != "answer").any()
    )
