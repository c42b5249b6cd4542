"""The sampling engine behind sampling, resampling, FPCG, vector steering and reading."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from interp.engine.backends.paged import PagedBackend
from interp.engine.backends.stock import StockBackend
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.forward.patching import paged_obstacle
from interp.engine.forward.taps import Taps
from interp.engine.requests import OnStep, Program
from interp.engine.scheduling.memory import Limits, default_budget
from interp.model import pack_weights
from interp.site import Tap


class Engine:
    """Runs programs on a hooked model. `memory` is the budget for keys and values, in bytes."""

    def __init__(
        self,
        model: Any,
        temperature: float = 1.0,
        top_p: float | None = None,
        top_k: int | None = None,
        *,
        rows: int = 256,
        memory: int | None = None,
    ) -> None:
        self.model, self.rule = model, SamplingParams(temperature, top_p, top_k)
        pack_weights(model)  # first, since weights that are still a mapped file count as free
        chunk = 256 if torch.device(model.cfg.device).type == "cpu" else 2048
        self.limits = Limits(rows, memory or default_budget(model), chunk)

    @property
    def slow_because(self) -> str | None:
        """What keeps this model off the shared trunk, if anything does."""
        return paged_obstacle(self.model)

    def run(
        self,
        programs: Iterable[Program[Any]],
        layers: Sequence[int | Tap] = (),
        *,
        residuals_only: bool = False,
        on_step: OnStep | None = None,
    ) -> Iterator[Any]:
        """Yield what the programs emit and return, in the order in which they get there.

        `layers` are what is read; a number stands for that layer's residual stream.
        `residuals_only` promises that no logits are asked for, and skips the blocks past the last
        of them. A program is taken from `programs` only when there is room for it.
        """
        taps = Taps(self.model, layers)
        pack_weights(self.model)
        settings = self.model, taps, self.rule, self.limits, residuals_only, on_step
        if self.slow_because:
            return StockBackend(*settings).run(programs)
        return PagedBackend(*settings).run(programs)
