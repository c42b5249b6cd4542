"""Tensor files that know what they are."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from interp.errors import ForelensError
from interp.store.atomic import write_atomically

FORMAT_VERSION = 3  # earlier ones read the same; their releases would misread a newer probe
_HEADER_KEY = "forelens"


def checksum(tensors: Mapping[str, Tensor]) -> int:
    """A CRC of the tensors' bytes; safetensors itself checks only their length."""
    value = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return value


def save_tensors(
    path: str | Path, kind: str, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]
) -> None:
    """Write a safetensors file. `metadata` is anything JSON can hold."""
    # Copied because safetensors refuses tensors that share memory.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = {
        "version": FORMAT_VERSION,
        "kind": kind,
        "checksum": checksum(copies),
        "metadata": dict(metadata),
    }
    write_atomically(path, safetensors.torch.save(copies, {_HEADER_KEY: json.dumps(header)}))


def load_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `save_tensors` wrote under the same `kind`."""
    if not Path(path).is_file():
        raise ForelensError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = _read_header(file.metadata() or {}, path, kind)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if checksum(tensors) != header["checksum"]:
            raise ForelensError(f"{path} is damaged: its tensors do not match their checksum.")
        return tensors, header["metadata"]
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise ForelensError(f"{path} is damaged, or is not a {kind} file ({error}).") from error


def _read_header(entries: dict[str, str], path: str | Path, kind: str) -> dict[str, Any]:
    if _HEADER_KEY not in entries:
        raise ForelensError(f"{path} was not written by forelens, so it is not a {kind} file.")
    header = json.loads(entries[_HEADER_KEY])
    if header["version"] > FORMAT_VERSION:
        raise ForelensError(
            f"{path} has format version {header['version']}, and this forelens reads up to "
            f"{FORMAT_VERSION}. Upgrade forelens."
        )
    if header["kind"] != kind:
        raise ForelensError(f"{path} is a {header['kind']} file, not a {kind} file.")
    return header
