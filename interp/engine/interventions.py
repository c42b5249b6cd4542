"""Patching and ablation at chosen positions and heads, at the engine's full speed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.transfer import upload
from interp.errors import ForelensError

# The points at which a step's tokens lie along the second axis, as positions do in a plain pass.
ALONG_TOKENS = re.compile(
    r"embed\.hook_out|blocks\.\d+\.(hook_in|hook_out|ln2\.hook_in|attn\.o\.hook_in"
    r"|(attn|attn\.[qkv]|linear_attn|mlp|ln1_post|ln2_post)\.hook_out|mlp\.out\.hook_in)"
)
_STEP: ContextVar[Sequence[int] | None] = ContextVar("positions", default=None)


@contextmanager
def at_positions(positions: Sequence[int]) -> Iterator[None]:
    """Tells each `Patch` where the tokens of a step stand in their own sequences."""
    before = _STEP.set(positions)
    try:
        yield
    finally:
        _STEP.reset(before)


@dataclass(frozen=True, eq=False)
class Patch:
    """A TransformerLens hook that does `activation[:, positions, heads] = value`.

    None stands for all of them. Positions count from the prompt's first token, and may lie past
    the end of the text so far. `value` is broadcast to `[position, head, ...]`; where there are no
    heads, to `[position, d_model]`.
    """

    value: Tensor | float = 0.0
    positions: Sequence[int] | None = None
    heads: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(own := self.positions, range | None):
            object.__setattr__(self, "positions", own := tuple(map(int, own)))
        if own and min((own[0], own[-1]) if isinstance(own, range) else own) < 0:
            raise ForelensError("A patch counts positions from the start, so none is negative.")

    def __call__(self, activation: Float[Tensor, "row position ..."], hook: Any = None) -> Tensor:
        where = getattr(hook, "name", None) or "this hook"
        if where.endswith(("hook_pattern", "hook_attn_scores")):
            raise ForelensError(f"A patch needs positions along the second axis, unlike {where}.")
        device, trailing = activation.device, list(activation.shape[2:])
        tokens, slots = self._matches(_STEP.get() or range(activation.shape[1]))
        cells: tuple[Any, ...] = (upload(tokens, device),)
        if self.heads is not None:
            if len(trailing) != 2 or not all(0 <= head < trailing[0] for head in self.heads):
                raise ForelensError(f"There are no heads {list(self.heads)} at {where}.")
            cells, trailing[0] = (cells[0][:, None], upload(self.heads, device)), len(self.heads)
        value = torch.as_tensor(self.value)
        shape = 1 if self.positions is None else len(self.positions), *trailing
        sizes = zip(reversed(value.shape), reversed(shape), strict=False)
        if value.ndim > len(shape) or any(own not in (1, size) for own, size in sizes):
            raise ForelensError(f"A patch at {where} takes {shape}, not {tuple(value.shape)}.")
        if value.ndim == len(shape) and len(value) > 1:
            value = value[upload(slots, value.device)]
        patched = activation.clone()
        patched[:, *cells] = upload(value, device, activation.dtype)
        return patched

    def _matches(self, present: Sequence[int]) -> tuple[list[int], list[int]]:
        """Which of the tokens are patched, and the place of each among `positions`."""
        if (wanted := self.positions) is None:
            return list(range(len(present))), []
        tokens = [token for token, position in enumerate(present) if position in wanted]
        return tokens, [wanted.index(present[token]) for token in tokens]
