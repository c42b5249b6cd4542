"""A direction in the residual stream, which knows its model and layer."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.activations import Activations
from interp.arguments import checked
from interp.behaviors.pairs import read_pairs
from interp.behaviors.transcripts import Transcripts
from interp.errors import ForelensError
from interp.model import load_model, site_of
from interp.pools import get_pool
from interp.probing.probes import one_direction
from interp.progress import Progress
from interp.row_reader import mean_of_each_label
from interp.site import Site
from interp.stats.rows import labelled
from interp.store.tensor_files import load_tensors, save_tensors

Mean = Float[Tensor, " d_model"]
_ROWS = 1024  # that are held in float64 at a time


@checked
@dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """It points toward the behaviour. A study's is as long as the mean activation at its site."""

    site: Site
    values: Float[Tensor, " d_model"]
    source: str = "difference in means"

    def __post_init__(self) -> None:
        if self.values.ndim != 1 or not self.values.isfinite().all() or not self.values.any():
            raise ForelensError(f"The {self.source} at {self.site} is zero or not finite.")

    @staticmethod
    @checked
    def from_tensor(model: Any, values: Any, layer: int) -> "Vector":
        """A direction of your own, to be added to the output of block `layer`."""
        model = load_model(model)
        return Vector(site_of(model, layer), one_direction(values, model.cfg.d_model), "tensor")

    @staticmethod
    @checked
    def from_activations(activations: Activations, layer: int, *, scaled: bool = False) -> "Vector":
        """The mean of the rows labelled 1, less that of those labelled 0.

        A label between the two counts toward both. If `scaled`, it is as long as the mean of all.
        """
        if activations.hook != "resid_post":
            raise ForelensError(f"A vector is added at resid_post, and not at {activations.hook}.")
        known = activations.select(labelled(activations.rows))
        labels = torch.tensor(known.rows["label"].to_numpy(float))
        if not len(labels) or labels.min() == labels.max():
            raise ForelensError("A steering vector needs labelled rows of both classes.")
        newest = known.layer(layer).detach().cpu().chunk(get_pool(known.pool).width, dim=1)[0]
        shares = torch.stack([labels / labels.sum(), (1 - labels) / (1 - labels).sum()])
        batches = zip(shares.split(_ROWS, dim=1), newest.split(_ROWS), strict=True)
        ones, zeros = torch.stack([own @ rows.double() for own, rows in batches]).sum(0)
        mean = zeros.lerp(ones, labels.mean())
        return _difference(known.site(layer), ones, zeros, mean if scaled else None)

    @staticmethod
    @checked
    def from_pairs(
        model: Any,
        pairs: Transcripts,
        layer: int | None = None,
        *,
        scaled: bool = False,
        format: str | None = None,
        progress: Progress | None = None,
    ) -> "Vector":
        """Over `(prompt, with, without)`, the mean difference of the responses' mean residuals.

        The layer is by default the middle one. If `scaled`, it is as long as the mean of all.
        """
        transcripts = [one for pair in read_pairs(pairs) for one in pair]
        model = load_model(model)
        site = site_of(model, (model.cfg.n_layers - 1) // 2 if layer is None else layer)
        ones, zeros = mean_of_each_label(model, transcripts, site.layer, format, progress)
        return _difference(site, ones, zeros, (ones + zeros) / 2 if scaled else None)

    def __repr__(self) -> str:
        return f"<Vector of norm {self.values.norm():.3g}, a {self.source}, on {self.site}>"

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
        """A control: a random direction, as long as this one."""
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
    with_it, without = (sums[own].sum(0) / counts[own].sum() for own in (ones, ~ones))
    return _difference(site, with_it, without, sums.sum(0) / counts.sum())


def _difference(site: Site, ones: Mean, zeros: Mean, as_long_as: Mean | None) -> Vector:
    values = ones - zeros
    if as_long_as is not None:
        values = values * as_long_as.norm() / values.norm()
    return Vector(site, values.float())
