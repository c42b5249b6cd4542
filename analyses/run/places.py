"""Local files that a run names, without their paths.

A run is made to be shared, so it stores a file's bare name and a token. The path behind the token
is kept in the user's own state folder.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from analyses.settings import Settings
from interp.store.atomic import write_atomically
from interp.store.digests import digest

_FOLDERS, _FILES = ("model", "judge", "sae"), ("behavior", "prompts")
PLACED = (*_FOLDERS, *_FILES)
_given: dict[str, Path] = {}  # in this process, by token


def absolute(asked: dict[str, Any]) -> dict[str, Any]:
    """With each local file by its full path, so that the run resumes from any folder."""
    paths = {name: Path(asked[name]).expanduser() for name in PLACED if asked.get(name)}
    return asked | {
        name: str(path.resolve())
        for name, path in paths.items()
        if (path.is_dir() if name in _FOLDERS else path.is_file())
    }


def paths_in(settings: Settings) -> dict[str, Path]:
    named = {name: Path(getattr(settings, name) or "") for name in PLACED}
    return {name: path for name, path in named.items() if path.is_absolute()}


def without_paths(settings: Settings) -> tuple[Settings, dict[str, str]]:
    """The settings as a run stores them, and their tokens."""
    paths = paths_in(settings)
    bare = settings.model_copy(update={name: path.name for name, path in paths.items()})
    return bare, {name: token_of(path) for name, path in paths.items()}


def token_of(path: Path) -> str:
    return digest(bytes(path))


def remember(paths: dict[str, Path]) -> None:
    for path in paths.values():
        _given[token := token_of(path)] = path
        with suppress(OSError):  # with no home to write in, the files must be named again
            if not _entry(token).exists():
                write_atomically(_entry(token), str(path).encode())


def recall(tokens: dict[str, str]) -> dict[str, Path]:
    """The paths that this user has given for them."""
    found = {}
    for name in tokens.keys() & set(PLACED):
        with suppress(OSError):
            found[name] = _given.get(tokens[name]) or Path(_entry(tokens[name]).read_text("utf-8"))
    return found


def signature(folder: Path) -> str:
    """Changes whenever one of a folder's files is written, and costs no reading."""
    stats = ((path.name, path.stat()) for path in _files_in(folder))
    return digest([str(folder), *((n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats)])


def contents(folder: Path) -> str:
    """A digest of a folder's files. They are read again only after one has been written."""

    def of_file(path: Path) -> tuple[str, str]:
        with path.open("rb") as file:
            return path.name, hashlib.file_digest(file, "sha256").hexdigest()

    return once(signature(folder), lambda: digest(list(map(of_file, _files_in(folder)))))


def once(token: str, compute: Callable[[], str]) -> str:
    """What `compute` gave when this user first asked for it under this token."""
    with suppress(OSError):
        return _entry(token).read_text("utf-8")
    found = compute()
    with suppress(OSError):
        write_atomically(_entry(token), found.encode())
    return found


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


def _entry(token: str) -> Path:
    return user_state_path("forelens") / "places" / Path(token).name
