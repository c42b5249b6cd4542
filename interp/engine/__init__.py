"""The sampling engine behind sampling, resampling, FPCG, vector steering and reading."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from interp.engine.memory import Limits, default_budget
from interp.engine.packing import PackedLinear, pack_linears
from interp.engine.patching import shared_trunk_obstacle
from interp.engine.requests import Program
from interp.engine.shared_trunk import SharedTrunkRun
from interp.engine.stock_cache import StockCacheRun
from interp.errors import ForelensError
from interp.site import check_layers


class Engine:
    """Runs programs on a hooked model. `memory` is the budget for keys and values, in bytes."""

    def __init__(
        self, model: Any, temperature: float = 1.0, *, rows: int = 256, memory: int | None = None
    ) -> None:
        if not temperature > 0:
            raise ForelensError(f"The temperature must be above 0, not {temperature}.")
        self.model, self.temperature = model, temperature
        chunk = 256 if torch.device(model.cfg.device).type == "cpu" else 2048
        self.limits = Limits(rows, memory or default_budget(model), chunk)
        self._packed: dict[torch.nn.Linear, PackedLinear] = {}

    @property
    def slow_because(self) -> str | None:
        """What keeps this model off the shared trunk, if anything does."""
        return shared_trunk_obstacle(self.model)

    def run(
        self,
        programs: Iterable[Program[Any]],
        layers: Sequence[int] = (),
        *,
        residuals_only: bool = False,
    ) -> Iterator[Any]:
        """Yield what the programs emit and return, in the order in which they get there.

        `layers` are the ones read. `residuals_only` promises that no logits are asked for, and
        skips the blocks past the last of them.
        """
        check_layers(layers, self.model.cfg.n_layers)
        settings = self.model, layers, self.temperature, self.limits, residuals_only
        if self.slow_because:
            return StockCacheRun(*settings).run(programs)
        if not residuals_only:  # packing pays only in the small batches of decoding
            pack_linears(self.model, self._packed)
        return SharedTrunkRun(*settings, {} if residuals_only else self._packed).run(programs)
