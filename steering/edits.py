"""Policies that change the residual stream: adding a vector, and projecting one out."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import checked
from interp.errors import ForelensError, unknown
from interp.site import ModelId
from steering.hook import edit_while_open
from steering.policies import Policy
from steering.vectors import Vector

SCOPES = {
    "response": ("reasoning", "answer"),
    "reasoning": ("reasoning",),
    "answer": ("answer",),
    "all": ("prompt", "reasoning", "answer"),
}


@dataclass(frozen=True, eq=False)
class VectorEdit(Policy):
    vector: Vector
    scope: str = field(default="response", kw_only=True)
    _on_device: dict[torch.device, Tensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.scope not in SCOPES:
            raise unknown("scope", self.scope, SCOPES)

    @property
    def layers(self) -> tuple[int, ...]:
        return (self.vector.layer,)

    def acts_on(self, part: str) -> bool:
        return part in SCOPES[self.scope]

    def apply(self, residual: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        if residual.device not in self._on_device:
            self._on_device[residual.device] = self.vector.values.float().to(residual.device)
        return self._edit(residual.float(), self._on_device[residual.device]).to(residual.dtype)

    def _edit(self, residual: Tensor, values: Float[Tensor, " d_model"]) -> Tensor:
        raise NotImplementedError

    @checked
    def on(self, model: Any, prompt_length: int | None = None) -> AbstractContextManager[None]:
        """A `with` block in which the model's own `generate` and forward passes are steered.

        A forward pass over a prompt and its response needs `prompt_length` to tell them apart.
        """
        return edit_while_open(model, self, self.vector.site, prompt_length)

    def check(self, model: ModelId) -> None:
        self.vector.site.require(model.site(self.vector.layer), "vector")

    @property
    def edit(self) -> "VectorEdit":
        return self

    def _described(self, method: str, direction: str | None, setting: str) -> dict[str, Any]:
        return {
            "method": method if self.scope == "response" else f"{method}-{self.scope}",
            "direction": direction,
            "setting": f"L{self.vector.layer} {setting}".strip(),
            "layer": self.vector.layer,
            "vector": self.vector.digest,
        }


@checked
@dataclass(frozen=True, eq=False)
class AddVector(VectorEdit):
    """Adds the vector times the multiplier at each token in `scope`; by default, generated ones."""

    multiplier: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not abs(self.multiplier) < float("inf"):
            raise ForelensError(f"A multiplier must be a finite number, not {self.multiplier}.")

    def _edit(self, residual: Tensor, values: Float[Tensor, " d_model"]) -> Tensor:
        return residual + self.multiplier * values

    def describe(self) -> dict[str, Any]:
        direction = "toward" if self.multiplier > 0 else "away" if self.multiplier else None
        described = self._described("vector", direction, f"×{self.multiplier:+g}")
        return described | {"multiplier": float(self.multiplier)}


@checked
class ProjectOut(VectorEdit):
    """Removes the residual's component along the vector."""

    def _edit(self, residual: Tensor, values: Float[Tensor, " d_model"]) -> Tensor:
        unit = values / values.norm()
        return residual - (residual @ unit)[..., None] * unit

    def describe(self) -> dict[str, Any]:
        return self._described("project-out", None, "")
