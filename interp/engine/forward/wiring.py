"""Where a request reads the model, and the hooks that act on its tokens alone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.engine.forward.patching import paged_obstacle
from interp.engine.hooks import hooked_points
from interp.engine.interventions import ALONG_TOKENS
from interp.engine.requests import Hook, Residual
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


class Wiring:
    def __init__(
        self, model: Any, layers: Sequence[int | Tap], hooks: Sequence[Hook], residuals_only: bool
    ) -> None:
        self._model, self._given, self.residuals_only = model, list(hooks), residuals_only
        taps = [one if isinstance(one, Tap) else Tap(one) for one in layers]
        check_layers((tap.layer for tap in taps), model.cfg.n_layers)
        named = model.hook_dict if hooks or any(tap.hook != "resid_post" for tap in taps) else {}
        for name, _ in hooks:
            if isinstance(name, str) and name not in named:
                raise ForelensError(f"This model has no hook {name}. See model.hook_dict.")
        self.points = [_point(model, named, tap) for tap in taps]
        self.means = Means(tuple(column for column, tap in enumerate(taps) if tap.mean))
        self.hooks: dict[HookPoint, list[Callable[..., Any]]] = {}
        # They are put on the model once, to get them as TransformerLens would call them.
        present = {key for point in hooked_points(model) for key in point._forward_hooks}
        with self.on_the_model():
            self.obstacle = paged_obstacle(model)  # why it cannot use the paged cache
            for point in hooked_points(model):
                if own := [one for key, one in point._forward_hooks.items() if key not in present]:
                    self.hooks[point] = own
                    if not ALONG_TOKENS.fullmatch(point.name or ""):
                        self.obstacle = self.obstacle or f"the hook on {point.name}"

    def on_the_model(self) -> AbstractContextManager[Any]:
        """While open, its hooks act on every token."""
        return self._model.hooks(fwd_hooks=self._given) if self._given else nullcontext()

    def shares_keys_with(self, other: "Wiring") -> bool:
        changes = self.hooks, self.residuals_only, other.hooks, other.residuals_only
        return self is other or not any(changes)


def _point(model: Any, named: dict[str, HookPoint], tap: Tap) -> HookPoint:
    if tap.hook == "resid_post":
        return model.blocks[tap.layer].hook_out
    # A hybrid's recurrent layer stands where attention does in the others.
    recurrent = f"blocks.{tap.layer}.linear_attn.hook_out"
    name = recurrent if tap.hook == "attn_out" and recurrent in named else tap.name
    if name not in named:
        raise ForelensError(f"This model has no {name}.")
    return named[name]
