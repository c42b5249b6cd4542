"""A run folder as it stands. Reading one changes nothing, loads no model and runs no grader."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from analyses.run import places
from analyses.run.contents import MANIFEST, Contents
from analyses.run.earlier import Earlier
from analyses.run.files import Files
from analyses.run.inputs import Inputs
from analyses.run.manifest import FORMAT_VERSION, Manifest
from analyses.run.results import Input, Result, Results, Values
from analyses.run.samples import Samples
from analyses.settings import Settings, validated
from interp.arguments import checked
from interp.errors import ForelensError
from interp.store.folder import DamagedFile, Folder, shard_bytes
from interp.text.prompt import Prompt
from interp.trace import Trace


def holds_run(folder: str | Path) -> bool:
    return (Folder(folder).path / MANIFEST).exists()


def require_room(folder: str | Path) -> None:
    """Refuse a place for a new run that holds anything but the start of one."""
    path = Folder(folder).path
    if path.is_file() or (any(path.glob("[!.]*")) and not (path / "prompts").exists()):
        raise ForelensError(f"{path} holds other files. Name a new or empty folder for the run.")


@checked
class Run(Contents):
    """A run folder. Reading one needs no model."""

    def __init__(self, folder: str | Path) -> None:
        super().__init__(Folder(folder))
        self.files, self._on_disk = Files(self._folder), self._read_manifest()
        self.earlier: Earlier | None = None  # until it has been upgraded
        self.was_written = False  # since its views were last brought up to date
        try:
            validated(Settings, self._on_disk["settings"])
            if self._on_disk["format_version"] < FORMAT_VERSION:
                self.earlier = Earlier(self._folder, self._on_disk)
            self._adopt(
                self.earlier.manifest if self.earlier else Manifest.model_validate(self._on_disk)
            )
        except (AttributeError, KeyError, TypeError, ValidationError):
            raise self._damaged() from None

    @classmethod
    def create(
        cls,
        folder: str | Path,
        manifest: Manifest,
        prompts: Iterable[Prompt],
        imported: Sequence[Trace] = (),
        graded: Sequence[Trace] = (),
    ) -> "Run":
        target = Folder(folder)
        with target.writing():
            if imported:
                Samples(target, manifest.behavior).add("traces", imported, graded)
            _write(target, manifest, prompts)
        return cls(folder)

    def update(self, manifest: Manifest, prompts: Iterable[Prompt] | None = None) -> None:
        """Store a manifest that has been checked, and the prompts if they have changed."""
        with self.writing():
            self.files.remove_views()
            manifest = _write(self._folder, manifest, prompts)
            self._on_disk = self._read_manifest()
            self._adopt(manifest)

    def _read_manifest(self) -> dict[str, Any]:
        if not holds_run(self.path):
            raise ForelensError(
                f"{self.path} holds no run. To start one, name a model and a behaviour."
            )
        try:
            stored = self._folder.read_json(MANIFEST)
            version = int(stored["format_version"])
        except (DamagedFile, KeyError, TypeError, ValueError):
            raise self._damaged() from None
        if version > FORMAT_VERSION:
            raise ForelensError(
                f"{self.path} has format version {version}, and this forelens reads up to "
                f"{FORMAT_VERSION}. Upgrade forelens."
            )
        return stored

    @contextmanager
    def writing(self, keep_page: bool = False) -> Iterator[None]:
        """Holds the lock that every write needs, and removes the page that it would outdate."""
        first = not self._folder.held
        with self._folder.writing():
            if first and self._read_manifest() != self._on_disk:
                raise ForelensError(f"The settings of {self.path} have changed. Open it again.")
            if first and self.earlier:
                self._upgrade(self.earlier)
            self.was_written = True
            if not keep_page:
                self.files.remove_page()
            try:
                yield
            finally:
                if not keep_page:  # `report` may have written it meanwhile
                    self.files.remove_page()

    def _upgrade(self, earlier: Earlier) -> None:
        while True:
            try:
                inherited = self._results.unwritten
                break
            except DamagedFile as damage:
                self._folder.set_aside(damage.path)
        for result in sorted(inherited, key=lambda result: result.number):
            self._results.add(result)
        places.remember(earlier.paths or {})
        _write(self._folder, self.manifest)
        for path in earlier.files:
            path.unlink(missing_ok=True)
        self._on_disk, self.earlier, self._results.unwritten = self._read_manifest(), None, []

    def set_aside(self, damaged: Path) -> None:
        with self.writing(), suppress(FileNotFoundError):
            self.files.remove_views()
            self._folder.set_aside(damaged)

    def restore_prompts(self, prompts: Iterable[Prompt]) -> None:
        with self._folder.writing():
            self._folder.add_shard("prompts", shard_bytes(map(Prompt.record, prompts)))

    @property
    def paths(self) -> dict[str, Path]:
        """Where this user keeps the local files that the settings name."""
        return (self.earlier and self.earlier.paths) or places.recall(self.manifest.places)

    @property
    def settings_with_paths(self) -> Settings:
        return self.settings.model_copy(update={name: str(p) for name, p in self.paths.items()})

    def require_path(self, name: str) -> None:
        if name in self.manifest.places and name not in self.paths:
            raise ForelensError(
                f"This run's {name} is {getattr(self.settings, name)!r}, a local one whose path "
                f"runs do not store. Give it with --{name}."
            )

    @property
    def sae(self) -> str | None:
        """What to load the SAE by, if the run names one."""
        self.reads.note(("sae",))
        self.require_path("sae")
        return self.settings.sae and str(self.paths.get("sae") or self.settings.sae)

    def result(self, name: str) -> Result | None:
        """The stored result of this name whose inputs have not changed."""
        return self._results.find(name, Inputs(self, self._results))

    def current(self, name: str) -> Result | None:
        """As `result`, but only if it is also the one that today's settings would compute."""
        return found if (found := self.result(name)) and not found.changed else None

    def has_results(self, name: str) -> bool:
        """Whether any is stored, even an outdated one."""
        return bool(self._results.named(name))

    def save_result(self, name: str, read: Iterable[Input], values: Values) -> None:
        with self.writing():
            now = Inputs(self, self._results)
            self._results.add(Result(name, {one: now(one) for one in read}, values))

    @cached_property
    def _results(self) -> Results:
        with self.reads.paused():
            return Results(self._folder, self.earlier.results(self) if self.earlier else ())


def _write(folder: Folder, manifest: Manifest, prompts: Iterable[Prompt] | None = None) -> Manifest:
    if prompts is not None:
        shard = folder.add_shard("prompts", shard_bytes(map(Prompt.record, prompts)))
        manifest = manifest.model_copy(update={"prompts": shard.stem})
    folder.write_json(manifest.model_dump(mode="json"), MANIFEST)
    return manifest
