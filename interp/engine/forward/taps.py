"""Where a run reads the model, and the means over a sentence that some of those reads ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.engine.requests import Residual
from interp.errors import ForelensError
from interp.site import Tap, check_layers


@dataclass(frozen=True)
class Means:
    """Of the tokens since the last sentence end."""

    columns: tuple[int, ...] = ()  # the taps that want them
    total: Float[Tensor, "column d_model"] | float = 0.0
    tokens: int = 0

    def plus(self, residuals: Float[Tensor, "token layer d_model"]) -> "Means":
        total = self.total + residuals[:, list(self.columns)].float().sum(0)
        return Means(self.columns, total, self.tokens + len(residuals))

    def close(self, last: Residual) -> tuple[Residual, "Means"]:
        """A copy of `last` with the means in their columns, and a start for the next sentence."""
        last = last.clone()
        if isinstance(self.total, Tensor):
            last[list(self.columns)] = (self.total / self.tokens).to(last.dtype)
        return last, Means(self.columns)


class Taps:
    def __init__(self, model: Any, layers: Sequence[int | Tap]) -> None:
        taps = [one if isinstance(one, Tap) else Tap(one) for one in layers]
        check_layers((tap.layer for tap in taps), model.cfg.n_layers)
        named = model.hook_dict if any(tap.hook != "resid_post" for tap in taps) else {}
        self.points = [_point(model, named, tap) for tap in taps]
        self.means = Means(tuple(column for column, tap in enumerate(taps) if tap.mean))


def _point(model: Any, named: dict[str, HookPoint], tap: Tap) -> HookPoint:
    if tap.hook == "resid_post":
        return model.blocks[tap.layer].hook_out
    # A hybrid's recurrent layer stands where attention does in the others.
    recurrent = f"blocks.{tap.layer}.linear_attn.hook_out"
    name = recurrent if tap.hook == "attn_out" and recurrent in named else tap.name
    if name not in named:
        raise ForelensError(f"This model has no {name}.")
    return named[name]
