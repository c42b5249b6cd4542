"""Residuals on disk: one file for each layer and part, so one layer can be read alone."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import ForelensError
from interp.rollouts import TraceResiduals
from interp.run_folder import RunFolder, digest
from interp.tensor_files import load_tensors, save_tensors

_KIND = "activations"


class ActivationStore:
    def __init__(self, folder: RunFolder, on_damage: Callable[[Path], None]) -> None:
        self.folder, self.on_damage = folder, on_damage
        self._contents: dict[Path, list[str]] = {}

    def add(self, layers: Sequence[int], residuals: dict[str, TraceResiduals]) -> None:
        """`residuals` is keyed by each trace's key."""
        keys, found = list(residuals), list(residuals.values())
        metadata = {"traces": keys, "rows": [len(one.ends) for one in found]}
        for place, layer in enumerate(layers):
            tensors = {
                "ends": torch.cat([one.ends[:, place] for one in found]),
                "answer_sums": torch.stack([one.answer_sum[place] for one in found]),
            }
            path = self.folder.file(f"{_KIND}/layer-{layer}", f"{digest(keys)}.safetensors")
            save_tensors(path, _KIND, tensors, metadata)
            self._contents[path] = keys

    def held(self, layer: int) -> dict[str, Path]:
        """The file that holds each trace."""
        where = {}
        for path in self.folder.files(f"{_KIND}/layer-{layer}", ".safetensors"):
            if path not in self._contents:
                try:
                    self._contents[path] = load_tensors(path, _KIND)[1]["traces"]
                except ForelensError:
                    self.on_damage(path)
                    continue
            where.update(dict.fromkeys(self._contents[path], path))
        return where

    def ends(self, layer: int, keys: Sequence[str]) -> Float[Tensor, "row d_model"]:
        return torch.cat([ends for ends, _ in self._read(layer, keys)])

    def answer_sums(self, layer: int, keys: Sequence[str]) -> Float[Tensor, "trace d_model"]:
        return torch.stack([total for _, total in self._read(layer, keys)])

    def _read(self, layer: int, keys: Sequence[str]) -> list[tuple[Tensor, Tensor]]:
        where, found = self.held(layer), {}
        for path in sorted({where[key] for key in keys}):
            tensors, saved = load_tensors(path, _KIND)
            pieces = tensors["ends"].split(saved["rows"])
            for key, ends, total in zip(
                saved["traces"], pieces, tensors["answer_sums"], strict=True
            ):
                if where[key] == path:
                    found[key] = ends, total
        return [found[key] for key in keys]
