"""Loading a hooked model, and telling one model from another."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoConfig, AutoTokenizer

from interp.errors import ForelensError, unknown
from interp.site import ModelId

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_ROUND_TRIP = "Wait, is it 3?\n\nNo."


def load_model(
    name_or_folder: str | Path,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    device_map: str | dict[str, Any] | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> TransformerBridge:
    """A TransformerLens hooked model, on CUDA, MPS or the CPU.

    The default dtype is float32 on a CPU and bfloat16 on an accelerator that has it.
    """
    name = str(name_or_folder)
    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    target = _usable(device or default_device())
    try:
        AutoConfig.from_pretrained(name, **source)
        own_tokenizer = AutoTokenizer.from_pretrained(name, **source)
        model = TransformerBridge.boot_transformers(
            name,
            device=None if device_map else target,
            dtype=DTYPES[dtype] if isinstance(dtype, str) else dtype or _fitting_dtype(target),
            device_map=device_map,
            **source,
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ForelensError(
            f"Cannot load the model {name!r}. Check the name, and for a gated model that you "
            f"have access and are logged in. ({cause})"
        ) from error
    if own_tokenizer.chat_template:
        # The bridge adds a start token to all text, even for a model that never saw one.
        model.cfg.default_prepend_bos = len(own_tokenizer("a").input_ids) > len(
            own_tokenizer("a", add_special_tokens=False).input_ids
        )
    ids = model.tokenizer.encode(_ROUND_TRIP, add_special_tokens=False)
    if (seen := model.tokenizer.decode(ids)).strip() != _ROUND_TRIP:
        raise ForelensError(f"The tokenizer of {name!r} turns {_ROUND_TRIP!r} into {seen!r}.")
    return model


def default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _usable(device: str) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise ForelensError(f"The device {device!r} cannot be used here: {cause}") from error


def _fitting_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.float16 if old_gpu else torch.bfloat16


def model_id(model: TransformerBridge) -> ModelId:
    """The model's name, and a digest of a sample of each of its weight matrices.

    Weights are rounded to bfloat16 first, so a fine-tune differs, while a change of folder,
    device or dtype does not.
    """
    digests = set()
    for weight in model.original_model.parameters():
        if weight.ndim >= 2 and not weight.is_meta:
            flat = weight.detach().reshape(-1)
            sample = flat[:: max(1, len(flat) // 509)].to(torch.bfloat16).float().cpu()
            # float16 cannot hold the smallest bfloat16 weights, so those are left out.
            sample = torch.where(sample.abs() < 1e-4, 0.0, sample)
            digests.add(hashlib.sha256(sample.numpy().tobytes()).digest())
    revision = hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
    return ModelId(model.cfg.model_name, revision)
