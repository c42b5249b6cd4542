"""The two kinds of file that Inspect writes: a `.eval` archive, or one JSON object."""

import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analyses.run.importers.json_files import MAX_ITEM_MEGABYTES, streamed
from interp.behaviors.files import MEGABYTE
from interp.errors import ForelensError

# Newer logs are compressed with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_ATTACHMENT = "attachment://"


def log_entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Gives the log's "eval" and "plan", and each "sample", one at a time with that name."""
    return _archived(path) if path.suffix.lower() == ".eval" else _in_one_object(path)


def resolved(value: Any, attachments: dict[str, str]) -> Any:
    """Inspect stores a long text once, and refers to it."""
    if isinstance(value, list):
        return [resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT))
    return value


def _in_one_object(path: Path) -> Iterator[tuple[str, Any]]:
    with streamed(path) as stream:
        for key in stream.keys():  # noqa: SIM118
            if key == "samples" and stream.peek() == "[":
                yield from (("sample", sample) for sample in stream.items())
            else:
                yield key, stream.value()


def _archived(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was tried again stands twice, and the later one counts.
            for name, member in {one.filename: one for one in archive.infolist()}.items():
                is_sample = name.startswith("samples/") and name.endswith(".json")
                if is_sample and name.endswith("/skeleton.json"):
                    raise ForelensError(
                        f"{path} has its samples in chunks. Make a plain log of it with "
                        "`inspect log convert --to json`."
                    )
                if not (is_sample or name in ("header.json", "_journal/start.json")):
                    continue
                if member.file_size > MAX_ITEM_MEGABYTES * MEGABYTE:
                    raise ForelensError(
                        f"{path}: {name} is over {MAX_ITEM_MEGABYTES} MB, the limit."
                    )
                with archive.open(member) as file:
                    content = json.loads(file.read(member.file_size))
                if is_sample:
                    yield "sample", content
                elif isinstance(content, dict):
                    yield from ((key, content.get(key)) for key in ("eval", "plan"))
    except ForelensError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        ZstdError,
        ValueError,
        RuntimeError,
        OSError,
        EOFError,
    ) as error:
        raise ForelensError(f"{path} is not a whole Inspect log: {error}") from None
