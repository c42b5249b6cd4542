"""The public prompt files: a local copy if there is one, else a checked and cached download."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from interp.errors import ForelensError

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class PublicFile:
    url: str
    checksum: str  # "sha256:..." or, where only that is published, "git:" and the blob's id
    saved_as: str = ""  # where the address ends in a name that says too little

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ForelensError(f"Cannot read {path}: {error.strerror}.") from None
        if self.checksum.startswith("git:"):
            blob = b"blob %d\0" % len(content) + content
            return self.checksum == f"git:{hashlib.sha1(blob).hexdigest()}"
        return self.checksum == f"sha256:{hashlib.sha256(content).hexdigest()}"


def cache_folder() -> Path:
    return Path(os.environ.get("FORELENS_CACHE") or user_cache_path("forelens"))


def fetch(file: PublicFile) -> Path:
    if folder := os.environ.get("FORELENS_DATA"):
        local = Path(folder) / "prompts" / file.name
        if local.is_file():
            if not file.matches(local):
                raise ForelensError(
                    f"{local} differs from the published file. To use it, name it with --prompts."
                )
            return local
    try:
        return _download(file)
    except (OSError, ValueError) as error:
        cause = str(error) if isinstance(error, ForelensError) else type(error).__name__
        raise ForelensError(
            f"Could not download {file.name} ({cause}). Get it from {file.url} and save it as "
            f"$FORELENS_DATA/prompts/{file.name}, or name a file with --prompts."
        ) from error


def _download(file: PublicFile) -> Path:
    import pooch  # slow to import, and seldom needed

    cache = cache_folder() / "prompts"
    cached = cache / file.name
    if cached.is_file() and not file.matches(cached):
        cached.unlink()

    # pooch cannot check a git blob id, so the check runs here, before pooch keeps the file.
    def checked_download(url: str, target: str, owner: object) -> None:
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, target, owner)
        if not file.matches(Path(target)):
            raise ForelensError("its hash is not the expected one")

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)  # pooch prints its progress otherwise
    try:
        pooch.retrieve(file.url, None, file.name, cache, downloader=checked_download)
    finally:
        logger.setLevel(level)
    return cached
