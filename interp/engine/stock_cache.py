"""The slower exact path: the model's own attention and cache, one prefix at a time.

It serves whatever the shared trunk cannot, such as recurrent layers or a hooked attention pattern.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from interp.engine.forward import ReadProgress, forward
from interp.engine.lanes import Lane, advance
from interp.engine.memory import Limits, bytes_per_token, is_out_of_memory
from interp.engine.requests import Branch, Draw, Program, Read, Reading, resume


@dataclass
class StockCacheRun:
    model: Any
    layers: Sequence[int]
    temperature: float
    limits: Limits
    stop_early: bool

    def run(self, programs: Iterable[Program[Any]]) -> Iterator[Any]:
        for program in programs:
            output: list[Any] = []
            reply: Any = None
            while request := resume(program, reply, output):
                yield from output
                output.clear()
                with torch.no_grad():
                    if isinstance(request, Read):
                        reply = self._read(request)
                    else:
                        reply = [self._draw(draw) for draw in request]
            yield from output

    def _read(self, read: Read) -> Reading:
        progress, trunk = ReadProgress(read), read.trunk
        whole = range(len(trunk.tokens))
        output, residuals = forward(
            self.model,
            torch.tensor([trunk.tokens]),
            [trunk.edit if edited else None for edited in trunk.edited],
            progress.residuals_in(whole),
            self.layers,
            stop_early=self.stop_early,
            logits_to_keep=torch.tensor(progress.logits_in(whole), dtype=torch.long),
            use_cache=False,
        )
        progress.take(whole, residuals, output.logits[0] if output else None)
        return progress.reading

    def _draw(self, draw: Draw) -> list[Branch]:
        branches: dict[int, Branch] = {}
        row_bytes = (draw.cut + draw.room) * bytes_per_token(self.model)
        while rows := [row for row in range(len(draw.streams)) if row not in branches]:
            rows = rows[: max(1, min(self.limits.rows, self.limits.memory // row_bytes))]
            try:
                for lane in self._decode(Lane.start(draw, rows)):
                    branches.update(dict.fromkeys(lane.rows, lane.branch))
            except (RuntimeError, MemoryError) as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self.limits.rows = len(rows) // 2
        return [branches[row] for row in range(len(draw.streams))]

    def _decode(self, first: Lane) -> Iterator[Lane]:
        trunk, cut = first.draw.trunk, first.draw.cut
        lanes, cache = [first], None
        tokens = [trunk.tokens[:cut]]
        edits = [trunk.edit if edited else None for edited in trunk.edited[:cut]]
        while lanes:
            width = len(tokens[0])
            output, residuals = forward(
                self.model,
                torch.tensor(tokens),
                edits,
                [(row + 1) * width - 1 for row, lane in enumerate(lanes) if lane.needs_residual],
                self.layers,
                past_key_values=cache,
                logits_to_keep=1,
                use_cache=True,
            )
            logits = output.logits[[row for row, lane in enumerate(lanes) if lane.needs_logits], -1]
            going_on, finished = advance(lanes, logits, list(residuals), self.temperature)
            yield from finished
            parents, cache = [lanes.index(parent) for _, parent in going_on], output.past_key_values
            if parents and parents != list(range(len(lanes))):
                cache.reorder_cache(torch.tensor(parents))
            lanes = [lane for lane, _ in going_on]
            tokens, edits = [[lane.token] for lane in lanes], [lane.edit for lane in lanes]
