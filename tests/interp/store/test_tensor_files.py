import os

import pytest
import torch

from interp.errors import ForelensError
from interp.store import tensor_files
from interp.store.atomic import write_atomically
from interp.store.tensor_files import load_tensors, save_tensors


def test_views_scalars_and_bfloat16_survive(tmp_path):
    whole = torch.arange(6.0).reshape(2, 3)
    tensors = {"a": whole, "b": whole.T, "c": whole[0, 1], "d": whole.bfloat16(), "e": whole[:0]}
    save_tensors(tmp_path / "f", "vector", tensors, {"layer": 3})
    loaded, metadata = load_tensors(tmp_path / "f", "vector")
    torch.testing.assert_close(loaded, tensors)
    assert metadata == {"layer": 3}


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_damage_is_refused(tmp_path, damage):
    path = tmp_path / "f"
    save_tensors(path, "vector", {"a": torch.ones(4)}, {})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ForelensError, match="is damaged"):
        load_tensors(path, "vector")


def test_other_kinds_newer_versions_and_missing_files_are_refused(tmp_path, monkeypatch):
    save_tensors(tmp_path / "f", "vector", {"a": torch.ones(4)}, {})
    with pytest.raises(ForelensError, match="a vector file, not a probe"):
        load_tensors(tmp_path / "f", "probe")
    with pytest.raises(ForelensError, match="no probe file"):
        load_tensors(tmp_path / "absent", "probe")
    monkeypatch.setattr(tensor_files, "FORMAT_VERSION", 0)
    with pytest.raises(ForelensError, match="Upgrade"):
        load_tensors(tmp_path / "f", "vector")


def test_a_failed_write_leaves_only_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("full")

    write_atomically(tmp_path / "f", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="full"):
        write_atomically(tmp_path / "f", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
