"""Activations of sentences, with what is known about each row."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.arguments import checked
from interp.behaviors import Behavior, Prompt
from interp.behaviors.labelled_rows import Table, read_labelled
from interp.behaviors.loading import without_prompts
from interp.behaviors.transcripts import Transcript, Transcripts
from interp.errors import ForelensError, unknown
from interp.given_text import chat_for
from interp.notebook import html_table, paragraph
from interp.pools import get_pool, pool_rows
from interp.progress import Progress, default_progress
from interp.setup import Setup
from interp.site import ModelId, Site, Tap, check_hook
from interp.stats.rows import in_part, response_ids
from interp.stats.scores import Scorer
from interp.text.prompt import common_system


class Predictor(Protocol):
    def predict(self, activations: "Activations") -> Float[np.ndarray, " row"]: ...


@runtime_checkable
class Estimator(Protocol):
    """As in scikit-learn."""

    def fit(self, inputs: Any, targets: Any, /) -> Any: ...

    def predict(self, inputs: Any, /) -> Any: ...


class _Selection(NamedTuple):
    """A pool looks back at rows that a selection may have left out."""

    steps: Int[np.ndarray, " stored"]
    kept: Int[np.ndarray, " row"]


@dataclass(frozen=True, repr=False)
class Activations:
    """A `[row, layer, d_model]` tensor that is read one layer at a time.

    `rows` has one line for each prefix, in order of prompt, response and step:

    prompt, group   the prompt's id, and the id it shares with its near-duplicates
    response, step  which response, and how many of its sentences the prefix holds
    part            prompt (step 0), early, middle, late or answer
    text            the prefix's last sentence; empty at step 0
    total, count    sum and number of the grades of its rollouts; count is 0 if it has none
    drawn, tokens   how many rollouts were drawn, graded or not, and the tokens that they took
    variance        the unbiased variance of those grades; NaN where it is not known
    exact           whether their mean is free of noise
    grade           the response's drawn grade; NaN if ungradable
    outcome         the response's own grade (its odds under a scaffold); NaN if ungradable
    stated          the latest outcome that the prefix has stated; 0.5 if unclear, NaN if none
    unstated        whether it comes before the answer and has stated none
    forced          the forced answer: the odds of grade 1 if the reasoning stopped here, or NaN
    source_row      from `from_rows`: the response's place among the rows that it was given, from 0
    written         how many tokens of the response the prefix holds; NaN if it is only text
    label, weight   what a probe is fitted to or scored against; NaN and 0 where there is none
    """

    rows: pd.DataFrame
    layers: tuple[int, ...]
    model: ModelId
    read: Callable[[Tap], Float[Tensor, "stored d_model"]]  # before any selection or pool
    pool: str = "last"
    hook: str = "resid_post"
    ask: str | None = None  # the question of a pool that asks
    labels: str | None = None  # the way in which the rows were labelled
    prompts: Mapping[str, Prompt] = field(default_factory=dict)  # by id
    setup: Setup | None = None  # for the probes that are fitted on them
    _selection: _Selection | None = None

    @staticmethod
    @checked
    def from_rows(
        model: Any,
        rows: Transcripts,
        layers: int | Iterable[int] | None = None,
        *,
        hook: str = "resid_post",
        pool: str = "last",
        ask: str | None = None,
        behavior: str | Path | Behavior | None = None,
        format: str | None = None,
        progress: Progress | None = None,
        **table: Any,
    ) -> "Activations":
        """From a frame, file or list with `prompt` (or `messages`), `response` and `label`.

        A `behavior` grades the rows that have no label, and finds where each states its outcome.
        `table` names other columns: `label`, `positive`, `response`, `group`, `prompt_template`.
        """
        from interp.model import load_model  # TransformerLens is slow to import

        columns, grading = Table.of(table), None if behavior is None else without_prompts(behavior)
        transcripts = read_labelled(rows, columns, grading)
        if not grading and all(one.label is None for one in transcripts):
            raise ForelensError(
                "No row has a `label`. Name its column with label=, or give a behavior=."
            )
        check_hook(hook)
        get_pool(pool)
        chat = chat_for(model := load_model(model), transcripts, format)
        setup = Setup.of(
            model,
            format=chat.format.name,
            system=common_system(one.prompt for one in transcripts),
            decoding=chat.decoding,
            meaning=grading.meaning if grading else columns.meaning,
        )
        place, progress = (hook, pool, ask), progress or default_progress()
        return Activations.from_transcripts(
            model, transcripts, layers, place, grading, setup, progress
        )

    @staticmethod
    def from_transcripts(
        model: Any,
        transcripts: Sequence[Transcript],
        layers: int | Iterable[int] | None,
        place: tuple[str, str, str | None],
        behavior: Behavior | None,
        setup: Setup,
        progress: Progress,
    ) -> "Activations":
        """`place` is the hook, the pool and its question."""
        from interp.row_reader import RowReader

        (hook, pool, ask), prompts = place, {one.prompt.id: one.prompt for one in transcripts}
        reader = RowReader(model, transcripts, layers, behavior, setup, progress)
        reader.read(get_pool(pool).tap(reader.layers[0], hook, ask))
        read = reader.rows, reader.layers, reader.model_id, reader.read
        return Activations(*read, pool, hook, ask, "outcome", prompts, setup)

    def __repr__(self) -> str:
        outcomes = self.rows.groupby(response_ids(self.rows))["outcome"].first()
        layers = (
            f"layer {self.layers[0]}" if len(self.layers) == 1 else f"{len(self.layers)} layers"
        )
        return (
            f"<Activations of {self.model.name} at {layers} ({self.hook}, pool {self.pool}): "
            f"{len(self):,} rows of {len(outcomes):,} responses to "
            f"{self.rows['prompt'].nunique():,} prompts; {(outcomes > 0.5).sum():,} are 1 and "
            f"{(outcomes <= 0.5).sum():,} are 0>"
        )

    def _repr_html_(self) -> str:
        shown = self.rows.filter(["prompt", "response", "step", "part", "text", "label"])
        return paragraph(repr(self)[1:-1]) + html_table(shown, most_rows=8)

    def __len__(self) -> int:
        return len(self.rows)

    def site(self, layer: int) -> Site:
        return self.model.site(layer, self.hook)

    @checked
    def layer(self, layer: int) -> Float[Tensor, "row d_model"]:
        """One layer, as a new float32 tensor."""
        if layer not in self.layers:
            raise ForelensError(f"Layer {layer} is not among these layers: {list(self.layers)}.")
        ends = self.read(get_pool(self.pool).tap(layer, self.hook, self.ask))
        return pool_rows(self.pool, ends, *self._selection or [self.rows["step"].to_numpy()])

    @checked
    def pooled(self, pool: str, ask: str | None = None) -> "Activations":
        """The same rows under another of `POOLS`. Without `ask`, the question stays."""
        get_pool(pool)
        return replace(self, pool=pool, ask=self.ask if ask is None else ask)

    def answers_alone(self) -> "Activations":
        """The answers' rows, pooled as if nothing came before them."""
        answers = self.where(part="answer")
        kept = answers._selection.kept if answers._selection else np.arange(len(self))
        steps = answers.rows.groupby(response_ids(answers.rows)).cumcount().to_numpy() + 1
        return replace(
            answers,
            read=lambda tap: self.read(tap)[torch.from_numpy(kept)],
            _selection=_Selection(steps, np.arange(len(kept))),
        )

    @property
    def values(self) -> Float[Tensor, "row layer d_model"]:
        """Every layer at once. On a large run, prefer `layer`."""
        return torch.stack([self.layer(layer) for layer in self.layers], dim=1)

    def select(self, keep: np.ndarray | pd.Series) -> "Activations":
        """The rows where a boolean mask is true."""
        index = np.flatnonzero(np.asarray(keep))
        if len(index) == len(self):
            return self
        steps, kept = self._selection or (self.rows["step"].to_numpy(), np.arange(len(self)))
        rows = self.rows.iloc[index].reset_index(drop=True)
        return replace(self, rows=rows, _selection=_Selection(steps, kept[index]))

    def where(self, **wanted: Any) -> "Activations":
        """The rows whose columns hold the given value, or one of several: `part="answer"`."""
        keep = np.ones(len(self), dtype=bool)
        for column, value in wanted.items():
            if column not in self.rows:
                raise unknown("column", column, self.rows.columns)
            several = isinstance(value, Collection) and not isinstance(value, str)
            values = list(value) if several else [value]
            if column == "part":
                keep &= in_part(self.rows, *values)
            else:
                keep &= self.rows[column].isin(values).to_numpy()
        return self.select(keep)

    @checked
    def score(self, layer: int | None = None, **probes: Predictor | Estimator) -> pd.DataFrame:
        """Each named probe's metrics on these rows, by part.

        A scikit-learn classifier does not know the `layer` that it was fitted on, so it is told.
        """
        scorer = Scorer(self.rows)
        return pd.DataFrame(
            {"probe": name, **row}
            for name, probe in probes.items()
            for row in scorer.score(self._predictions(probe, layer))
        )

    def _predictions(
        self, probe: Predictor | Estimator, layer: int | None
    ) -> Float[np.ndarray, " row"]:
        if not isinstance(probe, Estimator):
            return probe.predict(self)
        if layer is None and len(self.layers) > 1:
            raise ForelensError("Give the layer that the classifier reads: score(layer=12, ...).")
        inputs = self.layer(self.layers[0] if layer is None else layer).detach().cpu().numpy()
        return class_one_probability(probe, inputs)


def class_one_probability(classifier: Any, inputs: Any) -> Float[np.ndarray, " row"]:
    """A classifier without `predict_proba` gives its verdicts, 0 or 1."""
    if list(getattr(classifier, "classes_", [])) != [0, 1]:
        raise ForelensError("Fit the classifier first, on the two classes 0 and 1.")
    width = getattr(classifier, "n_features_in_", None)
    if width not in (None, np.shape(inputs)[-1]):
        raise ForelensError(
            f"The classifier reads {width} dimensions, but this layer and pool have "
            f"{np.shape(inputs)[-1]}."
        )
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(inputs)[:, 1].astype(float)
    return classifier.predict(inputs).astype(float)
