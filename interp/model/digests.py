"""Digests of one tensor's values, rounded to bfloat16 so that no dtype or device changes them."""

import hashlib
from functools import cache
from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

_SAMPLES = 509
_NEGLIGIBLE = 9.97e-5  # the largest bfloat16 under 1e-4
_BLOCK = 1 << 13  # 32-bit words that are summed into one number
_CHUNK = {True: 1 << 18, False: 1 << 24}  # values at a time: on a CPU, on an accelerator


class Digests(NamedTuple):
    sampled: bytes  # all that runs, probes and vectors of format 1 know a model by
    whole: bytes


def digests_of(tensor: Tensor) -> Digests:
    flat = tensor.detach().reshape(-1)
    sums = [_block_sums(chunk) for chunk in flat.split(_CHUNK[flat.is_cpu])]
    return Digests(sampled_digest(flat), _sha256(torch.cat(sums)))


def sampled_digest(tensor: Tensor) -> bytes:
    flat = tensor.detach().reshape(-1)
    return _sha256(_rounded(flat[:: max(1, len(flat) // _SAMPLES)]).float())


def _rounded(values: Tensor) -> Tensor:
    values = values.to(torch.bfloat16)
    # float16 cannot hold the smallest bfloat16 weights, so those count as zero.
    return torch.nn.functional.hardshrink(values, _NEGLIGIBLE)


def _block_sums(values: Tensor) -> Int[Tensor, " block"]:
    """Random sums of the bits, modulo 2**64: exact on any device, and little leaves the device."""
    exact = values.element_size() == 1 or not values.is_floating_point()  # quantised storage
    octets = (values if exact else _rounded(values)).contiguous().view(torch.uint8)
    if spare := -len(octets) % (4 * _BLOCK):
        octets = torch.nn.functional.pad(octets, (0, spare))
    words = octets.view(torch.int32).view(-1, _BLOCK)
    return words.long().mul_(_multipliers(values.device)).sum(1)


@cache
def _multipliers(device: torch.device) -> Int[Tensor, " word"]:
    stream = bytearray(hashlib.shake_128(b"forelens").digest(8 * _BLOCK))
    return (torch.frombuffer(stream, dtype=torch.int64) | 1).to(device)


def _sha256(values: Tensor) -> bytes:
    return hashlib.sha256(values.cpu().numpy().tobytes()).digest()
