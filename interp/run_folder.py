"""The files of a run: a manifest, and parts that are written once and never changed.

A part's name is a digest of its bytes, so damage shows, and new work cannot overwrite old.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from interp.atomic import write_atomically
from interp.errors import ForelensError

FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 << 30
MANIFEST = "manifest.json"


class DamagedFile(ForelensError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Resuming the run redoes that part.")
        self.path = path


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def part_bytes(records: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._lock = FileLock(self.path / ".lock", timeout=0)

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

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

    def files(self, folder: str, suffix: str) -> list[Path]:
        found = sorted(self.file(folder).glob(f"[!.]*{suffix}"))
        return [self.file(folder, path.name) for path in found]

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

    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise ForelensError(
                f"{self.path} holds no run. To start one, name a model and a behaviour."
            )
        try:
            manifest = self.read_json(MANIFEST)
            version = int(manifest["format_version"])
        except (DamagedFile, KeyError, TypeError, ValueError):
            raise self.damaged_manifest() from None
        if version > FORMAT_VERSION:
            raise ForelensError(
                f"{self.path} has format version {version}, and this forelens reads up to "
                f"{FORMAT_VERSION}. Upgrade forelens."
            )
        return manifest

    def damaged_manifest(self) -> ForelensError:
        return ForelensError(f"{self.path / MANIFEST} is damaged. Restore it from a copy.")

    def read_json(self, *names: str) -> Any:
        """None if there is no such file."""
        path = self.file(*names)
        try:
            return json.loads(_read(path)) if path.exists() else None
        except (UnicodeDecodeError, json.JSONDecodeError):
            raise DamagedFile(path) from None

    def write_json(self, value: Any, *names: str) -> None:
        write_atomically(self.file(*names), json.dumps(value, indent=1, allow_nan=False).encode())

    def add_part(self, folder: str, records: Iterable[dict[str, Any]]) -> Path:
        data = part_bytes(records)
        path = self.file(folder, f"{digest(data)}.jsonl")
        if not path.exists() or _read(path) != data:
            write_atomically(path, data)
        return path

    def parts(self, folder: str) -> list[Path]:
        return self.files(folder, ".jsonl")

    def read_part(self, path: Path) -> list[dict[str, Any]]:
        data = _read(path).replace(b"\r\n", b"\n")  # git on Windows changes line ends
        if digest(data) != path.stem:
            raise DamagedFile(path)
        return [json.loads(line) for line in data.splitlines()]

    def set_aside(self, path: Path) -> None:
        path.replace(path.with_name(f"{path.name}.damaged"))


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ForelensError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")
    return path.read_bytes()
