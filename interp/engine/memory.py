"""How much memory the keys and values may take, and how much they need."""

from typing import Any

import psutil
import torch

_SHARE_OF_FREE = 0.6  # the rest is for activations, logits and buffers while they grow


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
    wordings = ("can't allocate memory", "out of memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        wording in str(error) for wording in wordings
    )
