"""A run folder as it stands. Reading one changes nothing, loads no model and runs no grader."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from analyses.run import places
from analyses.run.files import Files
from analyses.run.format1 import Format1
from analyses.run.manifest import FORMAT_VERSION, Manifest, ModelRecord
from analyses.run.prefixes import Prefix, choose_cuts, prefix_rows
from analyses.run.records import Rollout
from analyses.run.results import Result, Results
from analyses.run.samples import Samples
from analyses.run.splits import SPLITS
from analyses.settings import Settings, validated
from interp.behaviors.hints import twin_id
from interp.errors import ForelensError, unknown
from interp.store.digests import digest
from interp.store.folder import DamagedFile, Folder, shard_bytes
from interp.text.prompt import Prompt
from interp.trace import Trace

_MANIFEST = "manifest.json"


def holds_run(folder: str | Path) -> bool:
    return (Folder(folder).path / _MANIFEST).exists()


def require_room(folder: str | Path) -> None:
    """Refuse a place for a new run that holds anything but the start of one."""
    path = Folder(folder).path
    if path.is_file() or (any(path.glob("[!.]*")) and not (path / "prompts").exists()):
        raise ForelensError(f"{path} holds other files. Name a new or empty folder for the run.")


class Run:
    def __init__(self, folder: str | Path) -> None:
        self._folder = Folder(folder)
        self.path, self.files = self._folder.path, Files(self._folder)
        self._on_disk = self._read_manifest()
        self._older: Format1 | None = None
        try:
            validated(Settings, self._on_disk["settings"])
            if self._on_disk["format_version"] == 1:
                self._older = Format1(self._folder, self._on_disk)
            # Format 3 only adds to format 2.
            stored = self._on_disk | {"format_version": FORMAT_VERSION}
            self._adopt(self._older.manifest if self._older else Manifest.model_validate(stored))
        except (AttributeError, KeyError, TypeError, ValidationError):
            raise self._damaged() from None

    @classmethod
    def create(
        cls,
        folder: str | Path,
        manifest: Manifest,
        prompts: Iterable[Prompt],
        imported: Sequence[Trace] = (),
    ) -> "Run":
        target = Folder(folder)
        with target.writing():
            if imported:
                Samples(target, None).add("traces", imported)
            _write(target, manifest, prompts)
        return cls(folder)

    def update(self, manifest: Manifest, prompts: Iterable[Prompt] | None = None) -> None:
        """Store a manifest that has been checked, and the prompts if they have changed."""
        with self.writing():
            if manifest.behavior != self.manifest.behavior:
                self.files.remove_copies()
            self.files.remove_page()
            manifest = _write(self._folder, manifest, prompts)
            self._on_disk = self._read_manifest()
            self._adopt(manifest)

    def _adopt(self, manifest: Manifest) -> None:
        self.manifest, self.settings = manifest, manifest.settings
        self.meaning, self.imported = manifest.behavior.meaning, manifest.imported is not None
        self.samples = Samples(self._folder, None if self.imported else manifest.behavior.grading)
        self.__dict__.pop("all_prompts", None)

    def _read_manifest(self) -> dict[str, Any]:
        if not holds_run(self.path):
            raise ForelensError(
                f"{self.path} holds no run. To start one, name a model and a behaviour."
            )
        try:
            stored = self._folder.read_json(_MANIFEST)
            version = int(stored["format_version"])
        except (DamagedFile, KeyError, TypeError, ValueError):
            raise self._damaged() from None
        if version > FORMAT_VERSION:
            raise ForelensError(
                f"{self.path} has format version {version}, and this forelens reads up to "
                f"{FORMAT_VERSION}. Upgrade forelens."
            )
        return stored

    def _damaged(self) -> ForelensError:
        return ForelensError(f"{self.path / _MANIFEST} is damaged. Restore it from a copy.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder's lock, which every write needs."""
        first = not self._folder.held
        with self._folder.writing():
            if first and self._read_manifest() != self._on_disk:
                raise ForelensError(f"The settings of {self.path} have changed. Open it again.")
            if first and self._older:
                self._upgrade(self._older)
            elif first and self._on_disk["format_version"] < FORMAT_VERSION:
                _write(self._folder, self.manifest)
                self._on_disk = self._read_manifest()
            yield

    def _upgrade(self, older: Format1) -> None:
        while True:
            try:
                inherited = self._results.unwritten
                break
            except DamagedFile as damage:
                self._folder.set_aside(damage.path)
        for result in inherited:
            self._results.add(result.stage, result.samples, result.settings, result.values)
        places.remember(older.paths)
        _write(self._folder, self.manifest)
        older.remove_results([result.stage for result in inherited])
        self._on_disk, self._older, self._results.unwritten = self._read_manifest(), None, []

    def set_aside(self, damaged: Path) -> None:
        with self.writing(), suppress(FileNotFoundError):
            self._folder.set_aside(damaged)

    @property
    def paths(self) -> dict[str, Path]:
        """Where this user keeps the local files that the settings name."""
        return self._older.paths if self._older else places.recall(self.manifest.places)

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
    def model(self) -> ModelRecord:
        if not self.manifest.model:
            raise ForelensError("This run was imported without a model. Give --model.")
        return self.manifest.model

    @property
    def opening(self) -> str:
        """What a scaffold writes for the model before each response."""
        scaffold = self.manifest.behavior.scaffold
        return scaffold.opening if scaffold and self.settings.format == "scaffold" else ""

    @cached_property
    def all_prompts(self) -> dict[str, Prompt]:
        shard = self._folder.file("prompts", f"{self.manifest.prompts}.jsonl")
        try:
            found = {row["id"]: Prompt(**row) for row in self._folder.read_shard(shard)}
        except (DamagedFile, FileNotFoundError, TypeError, KeyError):
            raise LostPrompts(
                f"{shard} is damaged or missing. Name the run's behaviour again to restore it."
            ) from None
        if not all(found.keys() >= set(ids) for _, ids in self.manifest.splits):
            raise self._damaged()
        return found

    def restore_prompts(self, prompts: Iterable[Prompt]) -> None:
        with self._folder.writing():
            self._folder.add_shard("prompts", shard_bytes(map(Prompt.record, prompts)))

    def prompts(self, split: str) -> list[Prompt]:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        ids = getattr(self.manifest.splits, split)[: getattr(self.settings, split)]
        return [self.all_prompts[id] for id in ids]

    def twins(self, split: str) -> list[Prompt]:
        """The split's questions without their hints. They are sampled only as a control."""
        found = (self.all_prompts.get(twin_id(prompt)) for prompt in self.prompts(split))
        return list(filter(None, found))

    def stored(self, kind: str) -> list[Any]:
        """Every sample of a kind, in use or not: `traces`, `rollouts` or `steered`."""
        return self.samples.of(kind)

    def stored_traces(self, *splits: str) -> list[Trace]:
        """The unsteered responses in use, in order of split, prompt and response."""
        found = {(trace.prompt, trace.response): trace for trace in self.stored("traces")}
        return [
            found[prompt.id, number]
            for split in splits
            for prompt in self.prompts(split)
            for number in range(self.settings.responses_in(split))
            if (prompt.id, number) in found
        ]

    def rollouts(self) -> dict[Prefix, dict[int, Rollout]]:
        """By prefix, then by number. Rollouts past the setting are kept but unused."""
        found: dict[Prefix, dict[int, Rollout]] = defaultdict(dict)
        for rollout in self.stored("rollouts"):
            if rollout.number < self.settings.rollouts:
                found[rollout.trace, rollout.step][rollout.number] = rollout
        return dict(found)

    def cuts(self, split: str) -> dict[str, list[int]]:
        """The steps to resample: of every prompt's first response, then its second, and so on."""
        traces = sorted(self.stored_traces(split), key=lambda trace: trace.response)
        chosen = [] if self.imported else traces[: self.settings.resampled_in(split)]
        return choose_cuts(chosen, self.settings.cuts, self.settings.seed)

    def _rollouts_in_use(self, *splits: str) -> dict[Prefix, dict[int, Rollout]]:
        found = self.rollouts()
        cuts = (item for split in splits for item in self.cuts(split).items())
        return {(k, s): found[k, s] for k, steps in cuts for s in steps if (k, s) in found}

    def rows(self, split: str) -> pd.DataFrame:
        """One row for each prefix, as `Activations.rows` describes, without labels."""
        traces, rollouts = self.stored_traces(split), self._rollouts_in_use(split)
        forced = self.samples.forced() if self.settings.forces(split) else {}
        return prefix_rows(traces, self.all_prompts, rollouts, forced, self.settings.rollouts)

    def result(self, stage: str) -> Result | None:
        """A stage's results, if they are true of the present samples, grades and settings."""
        return self._results.find(stage, self._samples_digest(stage), self.settings)

    def has_other_results(self, stage: str) -> bool:
        return self._results.any_of(stage)

    def save_result(self, stage: str, values: dict[str, Any]) -> None:
        with self.writing():
            self.files.remove_page()
            self._results.add(stage, self._samples_digest(stage), self.settings, values)

    @cached_property
    def _results(self) -> Results:
        older = self._older.results(self.stored_traces(*SPLITS)) if self._older else {}
        inherited = [
            Result(stage, self._samples_digest(stage), self.settings, values)
            for stage, values in older.items()
        ]
        return Results(self._folder, inherited)

    def _samples_digest(self, stage: str) -> str:
        traces = [[(t.key, t.grade, t.odds) for t in self.stored_traces(split)] for split in SPLITS]
        if stage == "steering":  # it reads no rollouts, but has samples of its own to be graded
            return digest([traces, self.manifest.behavior.grading])
        grades = [
            (prefix, sorted((number, one.value) for number, one in own.items()))
            for prefix, own in self._rollouts_in_use(*SPLITS).items()
        ]
        stated = [(t.key, t.stated_after) for t in self.stored_traces(*SPLITS)]
        # A function's are found anew whenever it is given, and `probe` checks them.
        stated = [one for one in stated if one[1] is not None and self.manifest.behavior.grader]
        return digest([traces, grades, self.imported and self.settings.rollouts, *stated])


class LostPrompts(ForelensError):
    pass


def _write(folder: Folder, manifest: Manifest, prompts: Iterable[Prompt] | None = None) -> Manifest:
    if prompts is not None:
        shard = folder.add_shard("prompts", shard_bytes(map(Prompt.record, prompts)))
        manifest = manifest.model_copy(update={"prompts": shard.stem})
    folder.write_json(manifest.model_dump(mode="json"), _MANIFEST)
    return manifest
