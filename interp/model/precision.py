"""The dtypes that a model can run in, and the best one for a device."""

from typing import Any

import torch

from interp.errors import unknown

# Of the residuals. "mixed" allows bfloat16 matrix products, on a CPU that has the instructions.
DTYPES = {
    "float32": torch.float32,
    "mixed": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
_FEWEST_WEIGHTS_FOR_MIXED = 10**9  # a smaller model is quick enough with no rounding


def named_dtype(dtype: str | torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return name


def dtype_name(model: Any) -> str:
    """What to give `load_model` as `dtype` to get this model's arithmetic again."""
    name = str(model.cfg.dtype).removeprefix("torch.")
    return "mixed" if name == "float32" and getattr(model.cfg, "mixed_precision", False) else name


def best_dtype(device: torch.device, weights: int) -> str:
    if device.type == "cpu":
        return "mixed" if weights >= _FEWEST_WEIGHTS_FOR_MIXED and cpu_has_bfloat16() else "float32"
    old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return "float16" if old_gpu else "bfloat16"


def cpu_has_bfloat16() -> bool:
    """oneDNN also accepts bfloat16 on older CPUs with AVX-512, where it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
