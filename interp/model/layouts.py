"""Ways to hold a weight matrix for a CPU's products. Each gives back exactly what it was given.

The packed ones use operators that are private to torch, so `works` checks them on first use.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

Matrix = Float[Tensor, "out in"]
Inputs = Float[Tensor, "*batch in"]
Outputs = Float[Tensor, "*batch out"]

_TYPICAL_ROWS = 256
_WIDENED_ROWS = 256
_CACHED_VALUES = 1 << 16  # so many stay in the processor's cache between two operations


class Layout(Protocol):
    def product(self, inputs: Inputs) -> Outputs: ...

    def matrix(self) -> Matrix: ...


Packer = Callable[[Matrix], Layout | None]  # None if the layout cannot hold these values


class Narrow:
    """The checkpoint's own 16-bit matrix, widened to float32 a few rows at a time."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix

    def product(self, inputs: Inputs) -> Outputs:
        inputs = inputs.float()
        pieces = [inputs @ rows.float().T for rows in self._matrix.split(_WIDENED_ROWS)]
        return torch.cat(pieces, dim=-1)

    def matrix(self) -> Matrix:
        return self._matrix


class PackedHalves:
    """FBGEMM's float32 products, on weights that it holds in float16.

    Scaled up by a power of two, bfloat16 weights fit in float16 exactly, except for any that are a
    billion times smaller than the largest. Those few are kept aside for `matrix`.
    """

    def __init__(self, scaled: Matrix, scale: float, inexact: Int[Tensor, " place"]) -> None:
        self._scale, self._inexact, self._exact_values = scale, inexact, scaled.take(inexact)
        self._packed = torch.ops.quantized.linear_prepack_fp16(scaled, None)

    def product(self, inputs: Inputs) -> Outputs:
        rows = inputs.reshape(-1, inputs.shape[-1]).float() / self._scale
        outputs = torch.ops.quantized.linear_dynamic_fp16(rows, self._packed)
        return outputs.view(*inputs.shape[:-1], outputs.shape[-1])

    def matrix(self) -> Matrix:
        scaled = torch.ops.quantized.linear_unpack_fp16(self._packed)[0].float()
        return scaled.put_(self._inexact, self._exact_values).div_(self._scale)


class PackedBlocks:
    """oneDNN's products, in the matrix's own dtype."""

    def __init__(self, matrix: Matrix) -> None:
        self._packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), _TYPICAL_ROWS)

    def product(self, inputs: Inputs) -> Outputs:
        inputs = inputs.to(self._packed.dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise.default(
            inputs, self._packed, None, "none", [], ""
        )

    def matrix(self) -> Matrix:
        return self._packed.to_dense()


def bfloat16_blocks(matrix: Matrix) -> Layout | None:
    narrow = matrix.bfloat16()
    exact = matrix.dtype == narrow.dtype or narrow.to(matrix.dtype).equal(matrix)
    return PackedBlocks(narrow) if exact else None


def float32_on_halves(matrix: Matrix) -> Layout | None:
    largest = max(-float(matrix.amin()), float(matrix.amax()))
    if not 1e-6 < largest < 2**15:
        return None
    scale = 2.0 ** (15 - math.frexp(largest)[1])
    scaled = matrix.to(torch.float32, memory_format=torch.contiguous_format, copy=True).mul_(scale)
    inexact: list[int] = []
    for start in range(0, scaled.numel(), _CACHED_VALUES):
        values = scaled.view(-1)[start : start + _CACHED_VALUES]
        if (errors := values - values.half()).any():
            [places] = errors.nonzero(as_tuple=True)
            if values[places].abs().max() >= torch.finfo(torch.float16).smallest_normal:
                return None
            inexact += (start + places).tolist()
    return PackedHalves(scaled, scale, torch.tensor(inexact, dtype=torch.long))


def float32_blocks(matrix: Matrix) -> Layout | None:
    """Only for a float32 matrix: a narrower one would double in size."""
    return PackedBlocks(matrix) if matrix.dtype == torch.float32 else None


@cache
def works(packer: Packer) -> bool:
    """Whether it holds a matrix and multiplies by it rightly, on this CPU and this torch."""
    random = torch.Generator().manual_seed(0)
    # Small whole numbers, whose products every layout gets exactly.
    matrix, inputs = (
        torch.randint(-2, 3, shape, generator=random).float() for shape in ((72, 40), (1, 7, 40))
    )
    try:
        layout = packer(matrix)
        return (
            layout is not None
            and layout.matrix().float().equal(matrix)
            and layout.product(inputs).float().equal(nn.functional.linear(inputs, matrix))
        )
    except (AttributeError, RuntimeError, TypeError):
        return False
