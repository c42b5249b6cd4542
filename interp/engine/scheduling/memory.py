"""How much memory the engine may take, and what a token and a state cost."""

from dataclasses import astuple, dataclass
from typing import Any

import psutil
import torch

from interp.engine.attention.recurrence import state_bytes
from interp.engine.forward.architectures import recurrent_layers, text_config
from interp.model import dtype_name

_SHARE_OF_FREE = 0.6  # the rest is for activations, logits and buffers while they grow
_FIRST_PATIENCE = 128  # steps


@dataclass
class Limits:
    rows: int
    memory: int
    chunk: int  # known tokens computed in one step


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    token: int
    state: int = 0  # of one sequence, in a model with recurrent layers

    @staticmethod
    def of(model: Any, dtype: torch.dtype | None = None) -> "Footprint":
        itemsize = model.cfg.dtype.itemsize
        state = sum(state_bytes(layer, itemsize) for layer in recurrent_layers(model))
        return Footprint(bytes_per_token(model, dtype), state)

    def capacity(self, limits: Limits, page_length: int) -> tuple[int, int]:
        """How many pages and states the budget holds."""
        # A row has a state, and so may its trunk and the sentence that it has just finished.
        states = max(1, min(limits.memory // 2 // self.state, 4 * limits.rows)) if self.state else 0
        return max(1, (limits.memory - states * self.state) // (page_length * self.token)), states


def page_dtype(model: Any) -> torch.dtype:
    """What the paged cache holds keys and values in."""
    if torch.device(model.cfg.device).type != "cpu" or dtype_name(model) == "float32":
        return model.cfg.dtype
    # A CPU's scores come out in this dtype too. float16 is eight times as fine as the bfloat16
    # products that made the keys, but a bias on the keys can give scores in the thousands.
    config = text_config(model)
    biased = config.model_type in ("phi", "qwen2") or getattr(config, "attention_bias", False)
    return torch.float32 if biased else torch.float16


def bytes_per_token(model: Any, dtype: torch.dtype | None = None) -> int:
    cfg, config = model.cfg, text_config(model)
    if modes := getattr(config, "kv_sharing_modes", None):  # Gemma 4's layers differ
        own = [config.per_layer_config[n] for n, mode in enumerate(modes) if mode != "reuse"]
        width = sum(layer.num_key_value_heads * layer.head_dim for layer in own)
    else:
        layers = max(1, cfg.n_layers - len(recurrent_layers(model)))
        width = layers * (cfg.n_key_value_heads or cfg.n_heads) * cfg.d_head
    return 2 * width * (dtype or page_dtype(model)).itemsize


class Throttle:
    """Halves the limits when the device itself runs out of memory, and later tries more again."""

    def __init__(self, limits: Limits) -> None:
        self.full = self.limits = limits
        self._patience, self._calm_steps = _FIRST_PATIENCE // 2, 0

    def tighten(self, rows: int, memory: int) -> bool:
        """`rows` and `memory` were in use when it ran out. False if the limits can fall no more."""
        limits = self.limits
        if limits.rows == 1 and limits.chunk == 1:
            return False
        if self._calm_steps >= self._patience or limits == self.full:
            self._patience *= 2  # each failed try costs the work of the whole batch
        self._calm_steps = 0
        self.limits = Limits(
            max(1, min(limits.rows, rows or limits.rows) // 2),
            min(limits.memory, max(memory, limits.memory // 2)) * 3 // 4,
            max(1, limits.chunk // 2),
        )
        return True

    def relax(self) -> None:
        """Count a step that went well."""
        self._calm_steps += 1
        if self.limits != self.full and not self._calm_steps % self._patience:
            pairs = zip(astuple(self.full), astuple(self.limits), strict=True)
            self.limits = Limits(*(min(most, 2 * now) for most, now in pairs))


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
