"""A folder of JSON files and shards, which are lists of records that are never changed.

A shard's name is a digest of its bytes, so damage shows, and new work cannot overwrite old.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from interp.errors import ForelensError
from interp.store.atomic import write_atomically
from interp.store.digests import digest

MAX_FILE_BYTES = 4 << 30


class DamagedFile(ForelensError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Resuming the run redoes what it held.")
        self.path = path


def shard_bytes(records: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = FileLock(self.path / ".lock", timeout=0)

    @property
    def held(self) -> bool:
        """Whether this object is inside `writing`."""
        return self._lock.is_locked

    def file(self, *names: str) -> Path:
        """A path that stays inside the folder, whatever links someone else's run holds."""
        path = self.path.joinpath(*names)
        if not path.resolve().is_relative_to(self.path.resolve()):
            raise ForelensError(f"{path} leads outside the run folder, so it is not opened.")
        if path.exists() and not path.is_dir() and not path.is_file():
            raise ForelensError(f"{path} is not a plain file.")
        return path

    def files(self, folder: str, suffix: str, start: str = "[!.]") -> list[Path]:
        found = sorted(self.file(folder).glob(f"{start}*{suffix}"))
        # A long run has thousands, so only what is not plainly a file is followed.
        return [
            p if p.is_file() and not p.is_symlink() else self.file(folder, p.name) for p in found
        ]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """The system frees the lock when its process dies, so a killed run leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.file(".lock")
        try:
            self._lock.acquire()
        except Timeout:
            raise ForelensError(f"Another process is writing to {self.path}.") from None
        try:
            if self._lock.lock_counter == 1:
                for unfinished in self.path.rglob(f".*.{'[0-9a-f]' * 32}.tmp"):
                    unfinished.unlink()
            yield
        finally:
            self._lock.release()

    def read_json(self, *names: str) -> Any:
        """None if there is no such file."""
        path = self.file(*names)
        try:
            return json.loads(_read(path))
        except FileNotFoundError:
            return None
        except (UnicodeDecodeError, json.JSONDecodeError, RecursionError):
            raise DamagedFile(path) from None

    def write_json(self, value: Any, *names: str, indent: int | None = 1) -> None:
        write_atomically(
            self.file(*names), json.dumps(value, indent=indent, allow_nan=False).encode()
        )

    def read_checked(self, path: Path, *checked: str) -> dict[str, Any] | None:
        """A JSON object that `write_checked` wrote, if there is one."""
        saved = self.read_json(str(path))
        if saved is None or (
            isinstance(saved, dict) and saved.get("check") == _sum(saved, checked)
        ):
            return saved
        raise DamagedFile(path)

    def write_checked(self, path: Path, values: dict[str, Any], *checked: str) -> None:
        self.write_json({"check": _sum(values, checked), **values}, str(path), indent=None)

    def add_shard(self, folder: str, data: bytes) -> Path:
        path = self.file(folder, f"{digest(data)}.jsonl")
        if not path.exists() or _read(path) != data:
            write_atomically(path, data)
        return path

    def shards(self, folder: str) -> list[Path]:
        return self.files(folder, ".jsonl")

    def read_shard(self, path: Path) -> list[dict[str, Any]]:
        data = _read(path).replace(b"\r\n", b"\n")  # git on Windows changes line ends
        if digest(data) != path.stem:
            raise DamagedFile(path)
        return [json.loads(line) for line in data.splitlines()]

    def set_aside(self, path: Path) -> None:
        path.replace(path.with_name(f"{path.name}.damaged"))


def _sum(values: dict[str, Any], names: tuple[str, ...]) -> str:
    return "".join(digest(values[name]) for name in names if name in values)


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ForelensError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")
    return path.read_bytes()
