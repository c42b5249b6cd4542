"""The fast path: one forward pass feeds a token to every row, and a chunk to unfinished trunks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from interp.engine.attention.kv_cache import KVCache
from interp.engine.attention.recurrence import StepRecurrence
from interp.engine.attention.step import StepAttention
from interp.engine.decoding.sampler import Pick, SamplingParams
from interp.engine.decoding.sequences import SequenceGroup, advance, draw_for
from interp.engine.forward.hooked_pass import forward
from interp.engine.forward.patching import EnginePatch
from interp.engine.forward.taps import Taps
from interp.engine.interventions import at_positions
from interp.engine.requests import OnStep, Program
from interp.engine.scheduling.memory import (
    Footprint,
    Limits,
    Throttle,
    is_out_of_memory,
    page_dtype,
)
from interp.engine.scheduling.scheduler import Batch, Scheduler

_CPU_PAGE, _ACCELERATOR_PAGE = 64, 128  # tokens


@dataclass
class PagedBackend:
    model: Any
    taps: Taps
    rule: SamplingParams
    limits: Limits
    stop_early: bool
    on_step: OnStep | None

    @torch.no_grad()
    def run(self, programs: Iterable[Program[Any]]) -> Iterator[Any]:
        on_cpu = torch.device(self.model.cfg.device).type == "cpu"
        page_length = _CPU_PAGE if on_cpu else _ACCELERATOR_PAGE
        self.throttle, self.patch = Throttle(self.limits), EnginePatch(self.model, self.taps.points)
        footprint = Footprint.of(self.model)
        self.scheduler = Scheduler(
            programs, self.throttle.limits, footprint, page_length, self.taps.means
        )
        try:
            busy = True
            while busy:
                busy = self._step()
                yield from self.scheduler.output
                self.scheduler.output.clear()
        finally:
            self.scheduler.preempt_all()  # frees the buffers now, whoever still holds this run

    def _step(self) -> bool:
        scheduler = self.scheduler
        if (batch := scheduler.next_batch()) is None:
            return False
        try:
            scheduler.cache.prepare(batch.spans)
            picks, residuals = self._compute(batch, scheduler.cache)
        except (RuntimeError, MemoryError, OSError) as error:
            if not is_out_of_memory(error):
                raise
            self.throttle.tighten(scheduler.rows_running, scheduler.bytes_held)
            scheduler.preempt_all()
            return True
        sampled = sum(group.tokens_to_draw for group in batch.rows)
        scheduler.settle(batch, advance(list(batch.rows), picks, residuals))
        if self.throttle.relax():
            scheduler.resize()
        if self.on_step:
            self.on_step(sampled, sum(chunk.span.length for chunk in batch.chunks))
        return True

    def _compute(
        self, batch: Batch, cache: KVCache
    ) -> tuple[dict[SequenceGroup, list[Pick]], Tensor]:
        """The tokens that the rows draw, and their residuals. Readers get theirs at once."""
        groups = list(batch.rows)
        tokens, edits = [group.token for group in groups], [group.edit for group in groups]
        positions = [group.position for group in groups]
        read_at = [place for place, group in enumerate(groups) if group.needs_residual]
        logits_at = [place for place, group in enumerate(groups) if group.needs_logits]
        group_reads, group_logits, shares = len(read_at), len(logits_at), []
        for (table, length, _), trunk, reader in batch.chunks:
            chunk, offset = range(table.filled, table.filled + length), len(tokens) - table.filled
            if reader and (progress := reader.progress):
                marks = len(read_at), len(logits_at)
                read_at += [offset + place for place in progress.residuals_in(chunk)]
                logits_at += [offset + place for place in progress.logits_in(chunk)]
                spans = slice(marks[0], len(read_at)), slice(marks[1], len(logits_at))
                shares.append((progress, chunk, *spans))
            tokens += trunk.tokens[chunk.start : chunk.stop]
            edits += trunk.edits(chunk)
            positions += chunk
        layout = cache, batch.row_spans, [chunk.span for chunk in batch.chunks]
        with self.patch, at_positions(positions):
            output, residuals = forward(
                self.model,
                [tokens],
                edits,
                read_at,
                logits_at,
                self.taps.points,
                stop_early=self.stop_early,
                positions=positions,
                use_cache=False,
                step_attention=StepAttention(*layout, page_dtype(self.model)),
                step_recurrence=StepRecurrence(*layout),
            )
        logits = output.logits[0] if logits_at else None
        for progress, chunk, reads, scored in shares:
            progress.take(chunk, residuals[reads], None if logits is None else logits[scored])
        own_logits = None if logits is None else logits[:group_logits]
        return draw_for(groups, own_logits, residuals[:group_reads], self.rule)
