"""Residuals on disk: one file for each layer and shard, so one layer can be read alone."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import ForelensError
from interp.site import Tap
from interp.store.digests import digest
from interp.store.folder import Folder
from interp.store.tensor_files import load_tensors, save_tensors

_KIND = "activations"


class Residuals(Protocol):
    @property
    def ends(self) -> Float[Tensor, "row layer d_model"]: ...

    @property
    def answer_sum(self) -> Float[Tensor, "layer d_model"]: ...


class ActivationStore:
    def __init__(self, folder: Folder, name: str, on_damage: Callable[[Path], None]) -> None:
        self.folder, self.name, self.on_damage = folder, name, on_damage
        self._contents: dict[Path, list[str]] = {}

    def add(self, taps: Sequence[Tap], residuals: Mapping[str, Residuals]) -> None:
        """`residuals` is keyed by each trace's key."""
        keys, found = list(residuals), list(residuals.values())
        metadata = {"traces": keys, "rows": [len(one.ends) for one in found]}
        for place, tap in enumerate(taps):
            tensors = {
                "ends": torch.cat([one.ends[:, place] for one in found]),
                "answer_sums": torch.stack([one.answer_sum[place] for one in found]),
            }
            path = self.folder.file(self._place(tap), f"{digest(keys)}.safetensors")
            save_tensors(path, _KIND, tensors, metadata)
            self._contents[path] = keys

    def held(self, tap: Tap) -> dict[str, Path]:
        """The file that holds each trace."""
        where = {}
        for path in self.folder.files(self._place(tap), ".safetensors"):
            if path not in self._contents:
                try:
                    self._contents[path] = load_tensors(path, _KIND)[1]["traces"]
                except ForelensError:
                    self.on_damage(path)
                    continue
            where.update(dict.fromkeys(self._contents[path], path))
        return where

    def ends(self, tap: Tap, keys: Sequence[str]) -> Float[Tensor, "row d_model"]:
        return torch.cat([ends for ends, _ in self._read(tap, keys)])

    def answer_sums(self, tap: Tap, keys: Sequence[str]) -> Float[Tensor, "trace d_model"]:
        return torch.stack([total for _, total in self._read(tap, keys)])

    def _place(self, tap: Tap) -> str:
        return "-".join([f"{self.name}/layer-{tap.layer}", *tap.qualifiers])

    def _read(self, tap: Tap, keys: Sequence[str]) -> list[tuple[Tensor, Tensor]]:
        where, found = self.held(tap), {}
        for path in sorted({where[key] for key in keys}):
            tensors, saved = load_tensors(path, _KIND)
            pieces = tensors["ends"].split(saved["rows"])
            for key, ends, total in zip(
                saved["traces"], pieces, tensors["answer_sums"], strict=True
            ):
                if where[key] == path:
                    found[key] = ends, total
        return [found[key] for key in keys]
