"""Where a tensor came from. Activations, probes, vectors and SAEs each carry a site."""

from collections.abc import Iterable
from dataclasses import dataclass

from interp.errors import ForelensError


def residual_hook(layer: int) -> str:
    return f"blocks.{layer}.hook_resid_post"


def check_layers(layers: Iterable[int], depth: int) -> None:
    for layer in layers:
        if not 0 <= layer < depth:
            raise ForelensError(f"Layer {layer} is out of range: this model has 0 to {depth - 1}.")


@dataclass(frozen=True)
class ModelId:
    """`revision` is a digest of the weights, so a moved folder is still the same model."""

    name: str
    revision: str

    def site(self, layer: int) -> "Site":
        return Site(self.name, self.revision, residual_hook(layer))


@dataclass(frozen=True)
class Site:
    model: str
    revision: str
    hook: str

    @property
    def layer(self) -> int:
        return int(self.hook.split(".")[1])

    def __str__(self) -> str:
        return f"{self.hook} of {self.model} (revision {self.revision})"

    def require(self, other: "Site", what: str) -> None:
        """Refuse to use `what`, made at this site, on `other`."""
        if (self.revision, self.hook) != (other.revision, other.hook):
            raise ForelensError(f"This {what} was made on {self}, so it cannot be used on {other}.")
