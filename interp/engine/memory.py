"""How much memory the keys and values may take, and how much they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from interp.engine.jobs import Job
from interp.engine.lanes import Lane
from interp.engine.requests import Draw

_ROWS_TO_LEARN_FROM = 16
_SHARE_OF_FREE = 0.6  # the rest is for activations, logits and buffers while they grow


@dataclass
class Limits:
    rows: int
    memory: int
    chunk: int  # trunk tokens computed in one step


class Forecast:
    """Most rows end far short of their limit, so reserving it for each would waste the batch."""

    def __init__(self, model: Any, page_length: int) -> None:
        self.token_bytes, self.page_length = bytes_per_token(model), page_length
        self.page_bytes = page_length * self.token_bytes
        self._tokens = self._finished = 0

    def observe(self, fed: Sequence[Lane], finished: Sequence[Lane]) -> None:
        self._tokens += sum(len(lane.rows) for lane in fed if not lane.draw.one_sentence)
        self._finished += sum(len(lane.rows) for lane in finished if not lane.draw.one_sentence)

    def row_bytes(self, draw: Draw, written: int = 0) -> int:
        length = draw.room
        if self._finished >= _ROWS_TO_LEARN_FROM and not draw.one_sentence:
            # Unfinished rows' tokens count too, or the first and shortest would set the mean.
            length = min(length, max(written, 2 * self._tokens // self._finished))
        return (length // self.page_length + 1) * self.page_bytes

    def bytes_needed(self, jobs: Sequence[Job], lanes: Sequence[Lane]) -> int:
        # Jobs that share a trunk need one slot, unless they will each extend it.
        slots = {job.slot if job.slot and job.reach <= len(job.slot.marks) else job for job in jobs}
        trunks = len(slots) * max((job.reach for job in jobs), default=0) * self.token_bytes
        return trunks + sum(
            len(lane.rows) * self.row_bytes(lane.draw, len(lane.branch.tokens)) for lane in lanes
        )


def bytes_per_token(model: Any) -> int:
    cfg = model.cfg
    kv_heads = cfg.n_key_value_heads or cfg.n_heads
    return 2 * cfg.n_layers * kv_heads * cfg.d_head * cfg.dtype.itemsize


def default_budget(model: Any) -> int:
    devices = {weight.device for weight in model.original_model.parameters() if not weight.is_meta}
    # Layers are spread evenly, so the fullest device sets the limit for all.
    return int(_SHARE_OF_FREE * min(map(_free_bytes, devices)) * len(devices))


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    held_idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held_idle


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception class for it.
    wordings = ("can't allocate memory", "out of memory", "Cannot allocate memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        wording in str(error) for wording in wordings
    )
