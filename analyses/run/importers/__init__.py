"""Other people's files, read into prompts and graded responses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from analyses.run.importers import inspect_log, thought_anchors, trajectories
from analyses.run.importers.source import Source
from interp.errors import ForelensError


@dataclass(frozen=True)
class Importer:
    what: str
    recognises: Callable[[Path], bool]
    read: Callable[..., Source]
    options: tuple[str, ...] = ()  # the keywords that `read` takes


IMPORTERS = (
    Importer(
        "a folder of Thought Anchors traces", Path.is_dir, thought_anchors.read, ("behavior",)
    ),
    Importer(
        "an Inspect log",
        inspect_log.recognises,
        inspect_log.read,
        ("behavior", "scorer", "format", "split_alike"),
    ),
    Importer("a trajectory file", Path.is_file, trajectories.read, ("behavior",)),
)


def read_source(path: str | Path, **options: str | bool | None) -> Source:
    """Reads with the first importer that recognises `path`."""
    path = Path(path).expanduser()
    importer = next((one for one in IMPORTERS if one.recognises(path)), None)
    if importer is None:
        raise ForelensError(f"There is no file or folder {path}.")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - set(importer.options):
        raise ForelensError(
            f"{path} is {importer.what}, which takes no --{name.replace('_', '-')}."
        )
    source = importer.read(path, **given)
    if not source.traces:
        causes = "".join(f" Skipped {count}: {why}." for why, count in source.skipped.items())
        raise ForelensError(f"{path} has no response that can be imported.{causes}")
    return source
