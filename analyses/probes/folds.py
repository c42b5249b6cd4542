"""The layer sweep on one set of rows, which it splits by prompt as an imported run is split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from analyses.probes.assessment import readers_of
from analyses.probes.baselines import RIVALS
from analyses.probes.features import analyse_features
from analyses.probes.standings import standings
from analyses.probes.sweep import Fitted, best_layer, fit_layer, in_memory, readings
from analyses.probes.trial import Trial
from analyses.run.splits import FOLDS, SPLITS, dealt_splits
from interp.activations import Activations
from interp.errors import ForelensError
from interp.probing.sae import SparseAutoencoder
from interp.progress import Progress
from interp.stats.rows import graded_in
from interp.stats.scores import Row, Scorer

_FEWEST_OF_A_CLASS = 3  # groups: one for each split
_ENOUGH_OF_A_CLASS = 250  # groups, so that a single test split has 50

Fold = list[np.ndarray]  # which rows are in each of `SPLITS`


def folds_of(activations: Activations, seed: int) -> list[Fold]:
    """Each prompt is tested once. With many prompts of each class, the first fold is enough."""
    groups, labels = activations.rows["group"], activations.rows["label"]
    ones, zeros = groups[labels > 0.5].nunique(), groups[labels <= 0.5].nunique()
    if groups.nunique() < FOLDS or min(ones, zeros) < _FEWEST_OF_A_CLASS:
        alike = groups.nunique() < activations.rows["prompt"].nunique()
        raise ForelensError(
            f"Too few prompts to hold some out: {ones} have a 1 and {zeros} a 0, of "
            f"{groups.nunique()}. It takes {_FEWEST_OF_A_CLASS} with each, and {FOLDS} in all."
            + " Those that are worded almost alike count as one, unless split_alike=True."
            * alike
        )
    turns = range(1 if min(ones, zeros) >= _ENOUGH_OF_A_CLASS else FOLDS)
    each = (dealt_splits(groups, labels, seed, turn) for turn in turns)
    return [[groups.isin(own[split]).to_numpy() for split in SPLITS] for own in each]


def without_first_test(activations: Activations, folds: list[Fold]) -> list[Fold]:
    """Folds to choose a layer in, where each other fifth is the validation split in turn."""
    (_, val, test), *others = folds
    inner = [[~(test | own), own, own] for own in [fold[-1] for fold in others] or [val]]
    return [own for own in inner if activations.rows["label"][own[0]].nunique() > 1]


def telling_parts(activations: Activations) -> list[str]:
    """Where a probe has to predict, and where it need only detect."""
    rows = activations.rows
    before = [part for part in ("unstated", "reasoning", "prompt") if graded_in(rows, part).any()]
    return before[:1] + ["answer"] * bool(graded_in(rows, "answer").any())


@dataclass
class CrossValidation:
    """A row's reading always comes from the fold in which its prompt was tested."""

    activations: Activations
    folds: list[Fold]
    parts: Sequence[str]
    seed: int
    progress: Progress
    fits: dict[int, list[Fitted]] = field(default_factory=dict)  # by layer, for each fold
    features: list[Row] = field(default_factory=list)  # of the first fold
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._tested = np.any([test for *_, test in self.folds], axis=0)
        self._rows = self.activations.select(self._tested).rows
        self._scorer = Scorer(self._rows)

    def dense(self, layers: Sequence[int], architecture: str) -> list[Row]:
        tick, found = self.progress.stage("Fitting probes", len(layers)), []
        for layer in layers:
            splits = self._splits(in_memory(self.activations, layer))
            how = layer, architecture, self.seed, False
            fits = self.fits[layer] = [fit_layer(train, val, *how) for train, val, _ in splits]
            for kind in self._in_all(fit.probes for fit in fits):
                each = zip(fits, splits, strict=True)
                read = [readings(fit.probes[kind], val, test, kind) for fit, (_, val, test) in each]
                found += self._scored({"kind": kind, "layer": layer}, read)
            tick(1)
        self.notes += dict.fromkeys(note for fit in fits for note in fit.notes)
        chosen = {kind: self.best_layer(kind) for kind in {row["kind"] for row in found}}
        return [row | {"chosen": chosen[row["kind"]] == row["layer"]} for row in found]

    def sparse(self, sae: SparseAutoencoder) -> list[Row]:
        splits, found = self._splits(in_memory(self.activations, sae.layer)), []
        tick = self.progress.stage("Probing SAE features", len(splits))
        for own in splits:
            found.append(analyse_features(sae, *own, seed=self.seed, same_place=False))
            tick(1)
        self.features += found[0].features
        self.notes += [note for note in found[0].notes if note not in self.notes]
        rows = []
        for target in self._in_all(one.probes for one in found):
            each = zip(found, splits, strict=True)
            read = [readings(one.probes[target], val, test, target) for one, (_, val, test) in each]
            key = {"kind": "sae", "target": target, "layer": sae.layer, "chosen": False}
            rows += self._scored(key, read)
        return rows

    def standings(self) -> dict[str, Any]:
        """Each fold's validation chooses its own layer, so that no test row has a say in it."""
        tick, each = self.progress.stage("Fitting rivals", len(self.folds)), []
        embedded: dict[str, Any] = {}
        # The verdict rests on the unstated rows, whichever parts were asked for.
        parts = [*dict.fromkeys([*self.parts, *["unstated"] * ("unstated" in self._rows)])]
        for fold, masks in enumerate(self.folds):
            probe = self.fits[self.best_layer(folds=[fold])][fold].probes[self._main_kind]
            train, val, test = map(in_memory(self.activations, probe.layer).select, masks)
            known = self.seed, self.activations.prompts, parts, embedded
            readers, failures = readers_of(Trial(train, val, test, probe, *known), RIVALS)
            each.append(readers)
            tick(1)
        self.notes += failures
        pooled: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for name in self._in_all(each):
            for part in self._in_all(own[name] for own in each):
                pooled[name][part] = self._pooled([own[name][part] for own in each])
        return dict(standings(self._rows, pooled, list(RIVALS)))

    def _splits(self, activations: Activations) -> list[list[Activations]]:
        return [list(map(activations.select, masks)) for masks in self.folds]

    @property
    def _main_kind(self) -> str:
        return "detection" if (self.activations.rows["part"] == "answer").all() else "prediction"

    def best_layer(self, kind: str | None = None, folds: Iterable[int] | None = None) -> int:
        """By the mean of these folds' validation scores."""
        wanted = range(len(self.folds)) if folds is None else list(folds)
        rows = [row for own in self.fits.values() for n in wanted for row in own[n].validation]
        scores = pd.DataFrame(row for row in rows if row["kind"] == (kind or self._main_kind))
        means = scores.groupby(["kind", "layer"])[["loss", "brier", "prediction_brier"]].mean()
        return best_layer(means.reset_index().to_dict("records"))

    def _pooled(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        found = np.full(len(self.activations), np.nan)
        for (*_, test), own in zip(self.folds, by_fold, strict=True):
            found[test] = own
        return found[self._tested]

    def _scored(self, key: Row, by_fold: Sequence[np.ndarray]) -> list[Row]:
        return [key | row for row in self._scorer.score(self._pooled(by_fold), self.parts)]

    @staticmethod
    def _in_all(by_fold: Iterable[Iterable[str]]) -> list[str]:
        first, *others = by_fold
        return [name for name in first if all(name in own for own in others)]
