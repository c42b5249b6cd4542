"""Residuals on disk: one file for each layer and shard, so one layer can be read alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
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
        self._rows: dict[Path, dict[str, int]] = {}  # of each trace in each file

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
            self._rows[path] = {key: len(one.ends) for key, one in residuals.items()}

    def held(self, tap: Tap) -> dict[str, Path]:
        """The file that holds each trace."""
        where = {}
        for path in self.folder.files(self._place(tap), ".safetensors"):
            if path not in self._rows:
                try:
                    saved = load_tensors(path, _KIND)[1]
                except ForelensError:
                    self.on_damage(path)
                    continue
                self._rows[path] = dict(zip(saved["traces"], saved["rows"], strict=True))
            where.update(dict.fromkeys(self._rows[path], path))
        return where

    def ends(self, tap: Tap, keys: Sequence[str]) -> Float[Tensor, "row d_model"]:
        """Filled a shard at a time, so that it takes little more memory than itself."""
        where, found = self.held(tap), None
        starts = [0, *accumulate(self._rows[where[key]][key] for key in keys)]
        for place, ends, _ in self._read(tap, keys):
            found = ends.new_empty(starts[-1], ends.shape[1]) if found is None else found
            found[starts[place] : starts[place + 1]] = ends
        assert found is not None
        return found

    def answer_sums(self, tap: Tap, keys: Sequence[str]) -> Float[Tensor, "trace d_model"]:
        found = {place: total for place, _, total in self._read(tap, keys)}
        return torch.stack([found[place] for place in range(len(keys))])

    def _place(self, tap: Tap) -> str:
        return "-".join([f"{self.name}/layer-{tap.layer}", *tap.qualifiers])

    def _read(self, tap: Tap, keys: Sequence[str]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each key's place, ends and sum, in the order of their files."""
        where = self.held(tap)
        in_order = sorted(range(len(keys)), key=lambda place: where[keys[place]])
        for path, places in groupby(in_order, key=lambda place: where[keys[place]]):
            tensors, saved = load_tensors(path, _KIND)
            pieces = zip(tensors["ends"].split(saved["rows"]), tensors["answer_sums"], strict=True)
            by_key = dict(zip(saved["traces"], pieces, strict=True))
            for place in places:
                ends, total = by_key[keys[place]]
                yield place, ends, total
