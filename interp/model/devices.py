"""Choosing a device that can be trusted, and seeing that the model fits on it."""

import warnings
from functools import cache
from typing import Any

import psutil
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from interp.errors import ForelensError

_WRONG_MPS = (
    f"With torch {torch.__version__}, this Mac's GPU (mps) does not compute what its CPU does"
)


def default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        if agrees_with_cpu("mps"):
            return "mps"
        warnings.warn(f"{_WRONG_MPS}, so the CPU is used.", stacklevel=1)
    return "cpu"


def usable_device(name: str) -> torch.device:
    if name.startswith("mps") and torch.backends.mps.is_available() and not agrees_with_cpu("mps"):
        raise ForelensError(f"{_WRONG_MPS}. Upgrade torch, or use --device cpu.")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise ForelensError(f"The device {name!r} cannot be used here: {cause}") from error


@cache
@torch.no_grad()
def agrees_with_cpu(device: str) -> bool:
    """Whether a short pass of a small random model comes out as it does on the CPU."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 99}
    config = LlamaConfig(
        **sizes, num_attention_heads=4, initializer_range=0.1, attn_implementation="eager"
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, tokens = LlamaForCausalLM(config).float().eval(), torch.randint(99, (3, 17))

    def short_pass(place: str) -> torch.Tensor:
        states = model.to(place).model(tokens.to(place)).last_hidden_state
        # Torch 2.8's products on MPS are wrong for operands that are not contiguous.
        strided = model.lm_head.weight.T.contiguous().T
        return torch.nn.functional.linear(states.transpose(0, 1), strided).cpu()

    truth = short_pass("cpu")
    try:
        return torch.allclose(short_pass(device), truth, atol=1e-3)
    except RuntimeError:
        return False


def free_bytes(device: torch.device, split: bool) -> int:
    """The room for weights on `device`, or on all GPUs if the model is `split` over them."""
    if device.type == "cuda":
        gpus = range(torch.cuda.device_count()) if split else [device.index]
        idle = sum(torch.cuda.memory_reserved(n) - torch.cuda.memory_allocated(n) for n in gpus)
        return idle + sum(torch.cuda.mem_get_info(n)[0] for n in gpus)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return psutil.virtual_memory().available + psutil.swap_memory().free


def too_large(
    name: str, needed: int, free: int, dtype: torch.dtype, device: torch.device, split: bool
) -> ForelensError:
    ways = ["--dtype bfloat16"] if dtype.itemsize > 2 else []
    if device.type == "cuda" and not split and torch.cuda.device_count() > 1:
        ways.append("--device-map auto")
    ways.append("a smaller or quantised model")
    return ForelensError(
        f"The weights of {name} take {needed / 2**30:.1f} GiB, and "
        f"{'the GPUs have' if split else f'the device {device} has'} {free / 2**30:.1f} GiB free. "
        f"Use {' or '.join(ways)}, or a machine with more memory."
    )


def keep_logit_places_on_cpu(model: Any) -> None:
    """`logits_to_keep` indexes the last device's states, and accelerate moves it to the first."""
    root = getattr(model, "_hf_hook", None)
    for hook in getattr(root, "hooks", [root]):
        if hasattr(hook, "skip_keys"):
            skipped = [hook.skip_keys] if isinstance(hook.skip_keys, str) else hook.skip_keys or []
            hook.skip_keys = sorted({*skipped, "logits_to_keep"})
