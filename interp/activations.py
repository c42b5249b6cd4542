"""Residuals at sentence ends, with what is known about each row."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import ForelensError, unknown
from interp.site import ModelId, Site

if TYPE_CHECKING:
    from interp.probes import Probe


@dataclass(frozen=True)
class Activations:
    """A `[row, layer, d_model]` tensor that is read one layer at a time.

    `rows` has one line for each prefix, in order of prompt, response and step:

    prompt, group   the prompt's id, and the id it shares with its near-duplicates
    response, step  which response, and how many of its sentences the prefix holds
    part            prompt (step 0), early, middle, late or answer
    text            the prefix's last sentence; empty at step 0
    total, count    sum and number of the grades of its rollouts; count is 0 if it has none
    variance        the unbiased variance of those grades; NaN where it is not known
    exact           whether their mean is free of noise
    grade           the response's drawn grade; NaN if ungradable
    outcome         the response's own grade (its odds under a scaffold); NaN if ungradable
    label, weight   what a probe is fitted to or scored against; NaN and 0 where there is none
    """

    rows: pd.DataFrame
    layers: tuple[int, ...]
    model: ModelId
    read_layer: Callable[[int], Float[Tensor, "row d_model"]]

    def __len__(self) -> int:
        return len(self.rows)

    def site(self, layer: int) -> Site:
        return self.model.site(layer)

    def layer(self, layer: int) -> Float[Tensor, "row d_model"]:
        """One layer, in float32."""
        if layer not in self.layers:
            raise ForelensError(f"Layer {layer} is not among these layers: {list(self.layers)}.")
        return self.read_layer(layer).float()

    @property
    def values(self) -> Float[Tensor, "row layer d_model"]:
        """Every layer at once. On a large run, prefer `layer`."""
        return torch.stack([self.layer(layer) for layer in self.layers], dim=1)

    def select(self, keep: np.ndarray | pd.Series) -> "Activations":
        """The rows where a boolean mask is true."""
        index = np.flatnonzero(np.asarray(keep))
        if len(index) == len(self):
            return self
        return replace(
            self,
            rows=self.rows.iloc[index].reset_index(drop=True),
            read_layer=lambda layer: self.read_layer(layer)[torch.from_numpy(index)],
        )

    def where(self, **wanted: Any) -> "Activations":
        """The rows whose columns hold the given value, or one of several: `part="answer"`."""
        keep = np.ones(len(self), dtype=bool)
        for column, value in wanted.items():
            if column not in self.rows:
                raise unknown("column", column, self.rows.columns)
            several = isinstance(value, Collection) and not isinstance(value, str)
            values = list(value) if several else [value]
            if column == "part":
                values = [part for name in values for part in _parts_named(name)]
            keep &= self.rows[column].isin(values).to_numpy()
        return self.select(keep)

    def score(self, **probes: "Probe") -> pd.DataFrame:
        """Each named probe's metrics on these rows, by part."""
        from interp.scores import score_probes

        return score_probes(self, probes)


_REASONING = ["early", "middle", "late"]
_PARTS = ["prompt", *_REASONING, "answer"]


def _parts_named(name: str) -> list[str]:
    names = {part: [part] for part in _PARTS} | {"reasoning": _REASONING, "all": _PARTS}
    if name not in names:
        raise unknown("part", name, names)
    return names[name]
