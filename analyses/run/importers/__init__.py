"""Other people's files, read into prompts and graded responses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analyses.run.importers import inspect_log, labelled_table, thought_anchors, trajectories
from analyses.run.importers.source import Source
from analyses.settings import TABLE_OPTIONS
from interp.behaviors.transcripts import Transcripts
from interp.errors import ForelensError


@dataclass(frozen=True)
class Importer:
    what: str
    recognises: Callable[[Path], bool]
    read: Callable[..., Source]
    options: tuple[str, ...] = ()  # the keywords that `read` takes
    # Its prompts have been through a chat template, so a behaviour is only a name for it.
    templated: bool = False


TABLE = Importer(
    "a table",
    labelled_table.recognises,
    labelled_table.read,
    ("behavior", "format", "split_alike", *TABLE_OPTIONS),
)
IMPORTERS = (
    Importer(
        "a folder of Thought Anchors traces",
        Path.is_dir,
        thought_anchors.read,
        ("behavior",),
        templated=True,
    ),
    TABLE,
    Importer(
        "an Inspect log",
        inspect_log.recognises,
        inspect_log.read,
        ("behavior", "scorer", "format", "split_alike"),
    ),
    Importer("a trajectory file", Path.is_file, trajectories.read, ("behavior",), templated=True),
)


def importer_for(given: Transcripts) -> Importer:
    """The first that recognises a path. A frame or a list is a table."""
    if not isinstance(given, str | Path):
        return TABLE
    path = Path(given).expanduser()
    if found := next((one for one in IMPORTERS if one.recognises(path)), None):
        return found
    raise ForelensError(f"There is no file or folder {path}.")


def read_source(given: Transcripts, **options: Any) -> Source:
    importer, name = importer_for(given), "This"
    if isinstance(given, str | Path):
        name = str(given := Path(given).expanduser())
    asked = {option: value for option, value in options.items() if value is not None}
    for option in asked.keys() - set(importer.options):
        raise ForelensError(
            f"{name} is {importer.what}, which takes no --{option.replace('_', '-')}."
        )
    source = importer.read(given, **asked)
    if not source.traces:
        causes = "".join(f" Skipped {count}: {why}." for why, count in source.skipped.items())
        raise ForelensError(f"{name} has no response that can be imported.{causes}")
    return source
