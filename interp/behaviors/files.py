"""Reading a user's file as text, and saying in one line what is wrong with it."""

from pathlib import Path

from pydantic import ValidationError

from interp.errors import ForelensError

MEGABYTE = 2**20


def check_size(path: Path, max_megabytes: int) -> None:
    try:
        if not path.is_file():
            raise ForelensError(f"There is no file {path}.")
        if path.stat().st_size > max_megabytes * MEGABYTE:
            raise ForelensError(f"{path} is over the limit of {max_megabytes:,} MB.")
    except OSError as error:
        raise ForelensError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, max_megabytes: int) -> str:
    """UTF-8 text without its byte-order mark, and with every line ending as a line feed."""
    check_size(path, max_megabytes)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ForelensError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ForelensError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise ForelensError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def invalid(where: object, error: ValidationError) -> ForelensError:
    """One fault that pydantic found. A misspelt key goes first, as it explains a missing one."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in fault["loc"])
    cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
    cause = " ".join(cause.removeprefix("Value error, ").split())
    return ForelensError(f"{where}: {key}: {cause}" if key else f"{where}: {cause}")
