"""A direction in the residual stream, which knows its model and layer."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import checked
from interp.errors import ForelensError
from interp.site import Site
from interp.store.tensor_files import load_tensors, save_tensors


@checked
@dataclass(frozen=True, eq=False)
class Vector:
    """It points toward the behaviour, and is as long as the mean activation at its site."""

    site: Site
    values: Float[Tensor, " d_model"]
    source: str = "difference in means"

    def __post_init__(self) -> None:
        if self.values.ndim != 1 or not self.values.isfinite().all() or not self.values.any():
            raise ForelensError(f"The {self.source} at {self.site} is zero or not finite.")

    @property
    def layer(self) -> int:
        return self.site.layer

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.values.float().cpu().numpy().tobytes()).hexdigest()[:12]

    @checked
    def along(self, direction: Float[Tensor, " d_model"], source: str) -> "Vector":
        """A vector as long as this one, so that multipliers mean the same for both."""
        scaled = direction.float().cpu() * (self.values.norm() / direction.norm().cpu())
        return replace(self, values=scaled, source=source)

    @checked
    def random(self, seed: int) -> "Vector":
        noise = torch.randn(len(self.values), generator=torch.Generator().manual_seed(seed))
        return self.along(noise, f"random direction {seed}")

    @checked
    def save(self, path: str | Path) -> None:
        metadata = {"site": asdict(self.site), "source": self.source}
        save_tensors(path, "vector", {"values": self.values}, metadata)

    @classmethod
    @checked
    def load(cls, path: str | Path) -> "Vector":
        tensors, saved = load_tensors(path, "vector")
        return cls(Site(**saved["site"]), tensors["values"], saved["source"])

    @checked
    def save_gguf(self, path: str | Path, multiplier: float = 1.0) -> None:
        """A control vector for llama.cpp, which adds `direction.L` to the output of block L."""
        from gguf import GGUFWriter

        if self.layer == 0:
            raise ForelensError("llama.cpp applies no control vector at layer 0. Use a later one.")
        writer = GGUFWriter(path, "controlvector")
        writer.add_string("controlvector.model_hint", self.site.model)
        writer.add_uint32("controlvector.layer_count", 1)
        writer.add_tensor(
            f"direction.{self.layer}", (multiplier * self.values).float().cpu().numpy()
        )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def difference_in_means(
    site: Site, answer_sums: Float[Tensor, "response d_model"], tokens: list[int], grades: list[int]
) -> Vector:
    """The mean over the answer tokens of responses graded 1, less that of those graded 0."""
    counts, ones = torch.tensor(tokens, dtype=torch.float64), torch.tensor(grades) == 1
    if not counts[ones].sum() or not counts[~ones].sum():
        raise ForelensError("A steering vector needs training responses of both classes.")
    sums = answer_sums.double()
    difference = sums[ones].sum(0) / counts[ones].sum() - sums[~ones].sum(0) / counts[~ones].sum()
    mean = sums.sum(0) / counts.sum()
    return Vector(site, (difference * mean.norm() / difference.norm()).float())
