"""The fast path: one forward pass feeds a token to every row, and a chunk to unfinished trunks."""

from collections import defaultdict
from functools import lru_cache, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.attention.recurrence import StepRecurrence
from interp.engine.attention.step import StepAttention
from interp.engine.decoding.jobs import Request
from interp.engine.decoding.sampler import Pick
from interp.engine.decoding.sequences import SequenceGroup, advance, draw_for
from interp.engine.forward.hooked_pass import forward
from interp.engine.forward.patching import EnginePatch
from interp.engine.forward.wiring import Wiring
from interp.engine.interventions import at_positions
from interp.engine.requests import Residual
from interp.engine.scheduling.memory import Footprint, Throttle, page_dtype
from interp.engine.scheduling.scheduler import Batch, Scheduler

_CPU_PAGE, _ACCELERATOR_PAGE = 64, 128  # tokens


class PagedBackend:
    def __init__(self, model: Any, throttle: Throttle) -> None:
        on_cpu = torch.device(model.cfg.device).type == "cpu"
        page_length = _CPU_PAGE if on_cpu else _ACCELERATOR_PAGE
        self.model, self.scheduler = model, Scheduler(throttle, Footprint.of(model), page_length)
        self.submit, self.release = self.scheduler.submit, self.scheduler.release
        self._blocks = [block.hook_out for block in model.blocks]
        self._patch = lru_cache(8)(partial(EnginePatch, model))
        self._page_dtype, self._in_step = page_dtype(model), set[Request]()

    @property
    def has_room(self) -> bool:
        return self.scheduler.has_room

    def step(self) -> tuple[int, int]:
        self._in_step = set()
        batch = self.scheduler.next_batch()
        self._in_step = batch.requests
        self.scheduler.cache.prepare(batch.spans)
        picks, residuals = self._compute(batch)
        sampled = sum(group.tokens_to_draw for group in batch.rows)
        self.scheduler.settle(batch, advance(list(batch.rows), picks, residuals))
        return sampled, sum(prefill.span.length for prefill in batch.prefills)

    def recover(self) -> tuple[set[Request], int, int]:
        in_use = self.scheduler.rows_running, self.scheduler.bytes_held
        self.scheduler.preempt_all()
        return self._in_step, *in_use

    def _compute(self, batch: Batch) -> tuple[dict[SequenceGroup, list[Pick]], list[Residual]]:
        """The tokens that the rows draw, and their residuals. Reads get theirs at once."""
        groups = list(batch.rows)
        tokens, edits = [group.token for group in groups], [group.edit for group in groups]
        positions = [group.position for group in groups]
        read_at = [place for place, group in enumerate(groups) if group.needs_residual]
        logits_at = [place for place, group in enumerate(groups) if group.needs_logits]
        places: dict[Wiring, list[int]] = defaultdict(list)
        for place, job in enumerate(batch.rows.values()):
            places[job.request.wiring].append(place)
        readers = [batch.rows[groups[place]].request.wiring for place in read_at]
        row_logits, shares = len(logits_at), []
        for (table, length, _), trunk, job in batch.prefills:
            chunk, offset = range(table.filled, table.filled + length), len(tokens) - table.filled
            if progress := job.progress:
                marks = len(read_at), len(logits_at)
                read_at += [offset + place for place in progress.residuals_in(chunk)]
                logits_at += [offset + place for place in progress.logits_in(chunk)]
                spans = slice(marks[0], len(read_at)), slice(marks[1], len(logits_at))
                shares.append((job.request.wiring, progress, chunk, *spans))
            places[job.request.wiring] += range(len(tokens), len(tokens) + length)
            tokens += trunk.tokens[chunk.start : chunk.stop]
            edits += trunk.edits(chunk)
            positions += chunk

        points = list(dict.fromkeys(point for wiring in places for point in wiring.points))
        columns = {wiring: list(map(points.index, wiring.points)) for wiring in places}

        def own(wiring: Wiring, read: Float[Tensor, "*token point d_model"]) -> Tensor:
            return read if wiring.points == points else read[..., columns[wiring], :]

        edited = {self._blocks[n] for edit in set(edits) if edit for n in edit.layers}
        used = frozenset(points).union(edited, *(wiring.hooks for wiring in places))
        layout = self.scheduler.cache, batch.row_spans, [one.span for one in batch.prefills]
        with self._patch(used), at_positions(positions):
            output, residuals = forward(
                self.model,
                [tokens],
                edits,
                read_at,
                logits_at,
                points,
                hooked=[(wiring.hooks, at) for wiring, at in places.items() if wiring.hooks],
                stop_early=all(wiring.residuals_only for wiring in places),
                positions=positions,
                use_cache=False,
                step_attention=StepAttention(*layout, self._page_dtype),
                step_recurrence=StepRecurrence(*layout),
            )
        logits = output.logits[0] if logits_at else None
        for wiring, progress, chunk, reads, scored in shares:
            progress.take(
                chunk, own(wiring, residuals[reads]), None if logits is None else logits[scored]
            )
        picks, residuals = draw_for(
            groups, None if logits is None else logits[:row_logits], residuals[: len(readers)]
        )
        return picks, list(map(own, readers, residuals))
