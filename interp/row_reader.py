"""Reading the activations of labelled rows into memory, with no run folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.behaviors import Behavior
from interp.behaviors.transcripts import Transcript
from interp.engine import Engine
from interp.engine.programs.asked import Asker
from interp.engine.programs.sampling import read_residuals
from interp.engine.requests import Program, Read, Trunk
from interp.errors import ForelensError
from interp.given_text import as_tokens, as_trace, chat_for
from interp.model import model_id
from interp.model.devices import free_bytes
from interp.prefixes import labelled_rows
from interp.progress import Progress, default_progress
from interp.setup import Setup
from interp.site import Tap, check_layers
from interp.trace import Trace


class RowReader:
    """One pass reads every layer. Another hook or pool takes another, when it is first wanted."""

    def __init__(
        self,
        model: Any,
        transcripts: Sequence[Transcript],
        layers: int | Iterable[int] | None,
        behavior: Behavior | None,
        setup: Setup,
        progress: Progress,
    ) -> None:
        self._model, self._progress, self.model_id = model, progress, model_id(model)
        self.layers = _chosen(layers, model.cfg.n_layers)
        self._chat, self._scaffold = chat, scaffold = setup.chat(model), setup.scaffold_in_use
        tick, traces = progress.stage("Tokenizing", len(transcripts)), []
        for one in transcripts:
            traces.append(as_trace(one, chat, scaffold))
            tick(1)
        # The text is free even where the run's is not, so no word of a scaffold states anything.
        format = "none" if scaffold else chat.format.name
        self._traces, self.rows = labelled_rows(transcripts, traces, behavior, format)
        self._stored: dict[Tap, Float[Tensor, "row d_model"]] = {}

    def read(self, tap: Tap) -> Float[Tensor, "row d_model"]:
        if tap not in self._stored:
            taps = [tap._replace(layer=layer) for layer in self.layers]
            self._stored |= dict(zip(taps, self._read_all(taps), strict=True))
        return self._stored[tap]

    def _read_all(self, taps: list[Tap]) -> Float[Tensor, "layer row d_model"]:
        cfg = self._model.cfg
        self.model_id.site(0).require(model_id(self._model).site(0), "set of activations")
        shape = len(taps), len(self.rows), cfg.d_model
        _require_memory(torch.Size(shape).numel() * cfg.dtype.itemsize)
        stored = torch.empty(shape, dtype=cfg.dtype)

        def reading(trace: Trace, start: int) -> Program[None]:
            asker = Asker.after(self._chat, trace, self._scaffold) if taps[0].asked else None
            needed = trace.response_ids[: max(trace.ends, default=0)]
            trace = replace(trace, response_ids=needed, answer_start=None)
            ends = (yield from read_residuals(trace, taps, asker)).ends
            stored[:, start : start + len(ends)] = ends.transpose(0, 1)

        starts = accumulate((len(trace.ends) + 1 for trace in self._traces), initial=0)
        tick = self._progress.stage("Reading activations", len(self._traces))
        programs = map(reading, self._traces, starts)
        for _ in Engine(self._model).run(programs, taps, residuals_only=True):
            tick(1)
        return stored


def _chosen(layers: int | Iterable[int] | None, depth: int) -> tuple[int, ...]:
    layers = range(depth) if layers is None else layers
    listed = layers if isinstance(layers, Iterable) else [layers]
    if not (chosen := tuple(dict.fromkeys(map(int, listed)))):
        raise ForelensError("The list of layers is empty.")
    check_layers(chosen, depth)
    return chosen


def _require_memory(needed: int) -> None:
    if needed > (free := free_bytes(torch.device("cpu"), split=False)):
        raise ForelensError(
            f"The activations would take {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of "
            "memory are free. Read fewer layers=, or keep them on disk with `forelens import`."
        )


def mean_of_each_label(
    model: Any,
    transcripts: Sequence[Transcript],
    layer: int,
    format: str | None,
    progress: Progress | None,
) -> Float[Tensor, "2 d_model"]:
    """For the labels 1 and 0, the mean over responses of the mean over each one's tokens."""
    chat = chat_for(model, transcripts, format)

    def reading(transcript: Transcript) -> Program[tuple[int | None, Tensor]]:
        prompt, response = as_tokens(transcript, chat)
        if not response:
            raise ForelensError(f"{transcript.where}: the response is empty.")
        own = range(len(prompt), len(prompt) + len(response))
        read = yield Read(Trunk(prompt + response), summed=own)
        return transcript.label, read.residual_sum[0].cpu().double() / len(own)

    tick = (progress or default_progress()).stage("Reading pairs", len(transcripts))
    totals, counts = torch.zeros(2, model.cfg.d_model, dtype=torch.float64), torch.zeros(2, 1)
    for label, mean in Engine(model).run(map(reading, transcripts), [layer], residuals_only=True):
        totals[1 - label] += mean
        counts[1 - label] += 1
        tick(1)
    return totals / counts
