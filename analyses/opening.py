"""Opening a run for work: its settings held against its manifest, and its model on demand."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from analyses import manifest as manifests
from analyses.crew import Crew, OneProcess
from analyses.layers import cached_layers
from analyses.progress import Progress
from analyses.run import SAMPLE_FOLDERS, Run
from analyses.settings import Settings, sort_options, validated
from analyses.splits import SPLITS
from interp.behaviors import Behavior, Grader, JudgeGrader, Prompt, Scaffold, grader_from_spec
from interp.errors import ForelensError
from interp.run_folder import MANIFEST, RunFolder, digest, part_bytes


class _AbsentFunction:
    """Stands in for a Python grader, which is never stored or sent to a worker."""

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[int | None]:
        raise ForelensError("This run is graded by a Python function. Pass its behaviour again.")

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        return False


class OpenRun(Run):
    def __init__(
        self,
        folder: str | Path,
        model: Any = None,
        behavior: str | Path | Behavior | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        self.folder, self.progress, self._parts = RunFolder(folder), progress or Progress(), {}
        self._loaded = None if model is None or isinstance(model, str | Path) else model
        given = behavior if isinstance(behavior, Behavior) else None
        named = {
            "model": self._loaded.cfg.model_name if self._loaded else model,
            "behavior": given.name if given else behavior,
        }
        options |= {name: value for name, value in named.items() if value is not None}
        asked, self.hardware = sort_options(options)
        for name in ("model", "behavior", "prompts", "sae"):  # so that any folder can resume it
            path = Path(asked.get(name) or "").expanduser()
            if asked.get(name) and (path.is_dir() if name in ("model", "sae") else path.is_file()):
                asked[name] = str(path.resolve())
        if self.hardware.workers and self._loaded:
            raise ForelensError("Workers load the model themselves: give its name or folder.")
        self._grader: Grader | None = None
        self._regrade = given is not None and given.grader_spec is None
        self._crew: Crew | None = None
        self._prepared = False
        if self.folder.exists:
            self._reopen(asked, given)
        else:
            self._create(asked, given)

    def _create(self, asked: dict[str, Any], given: Behavior | None) -> None:
        path = self.folder.path
        if path.is_file() or (any(path.glob("[!.]*")) and not (path / "prompts").exists()):
            raise ForelensError(
                f"{path} holds other files. Name a new or empty folder for the run."
            )
        if not asked:
            self.folder.manifest()  # says that there is no run here
        self.settings = validated(Settings, asked)
        self.settings, behavior, model = manifests.settle_defaults(self.settings, given, self._hire)
        manifest = manifests.new_manifest(self.settings, behavior)
        self._commit(manifest | {"model": manifests.describe_model(model)}, behavior)

    def _reopen(self, asked: dict[str, Any], given: Behavior | None) -> None:
        manifest = manifests.read_manifest(self.folder)
        stored = validated(Settings, manifest["settings"])
        sampled = any(self.folder.parts(kind) for kind in SAMPLE_FOLDERS)
        fixed = stored.of_groups("samples")
        if not sampled and any(getattr(stored, n) != asked[n] for n in asked if n in fixed):
            # Nothing is lost by starting again, with what the new model or format would settle.
            kept = stored.model_dump(exclude={"format", "dtype"} if "model" in asked else set())
            return self._create(kept | asked, given)
        manifests.refuse_changes(stored, asked)
        self.settings = stored.model_copy(
            update={n: v for n, v in asked.items() if v is not None or n not in fixed}
        )
        behavior = None
        if "imported" not in manifest and (given or set(asked) & set(manifests.BEHAVIOR_SOURCES)):
            behavior = manifests.behavior_from(self.settings, given)
            if manifest["prompts"] == _digest_of_prompts(behavior):
                self._write_prompts(behavior)
        settings = self.settings
        self._adopt(manifest)
        self.settings, manifest = settings, dict(manifest)
        if behavior:
            in_use = [self.all_prompts[id] for ids in self.splits.values() for id in ids]
            manifests.check_behavior(manifest, in_use, behavior, asked)
            manifest["behavior"] = manifests.describe_behavior(behavior)
            self._check_settled(behavior)
        other_source = (settings.model, settings.revision) != (stored.model, stored.revision)
        if self._loaded or other_source or (settings.model and not manifest["model"]):
            described = self._hire()
            manifest["model"] = manifest["model"] or manifests.describe_model(described)
            manifests.check_model(manifest["model"], described)
            if stored.dtype not in (None, described["dtype"]):
                raise manifests.changed("dtype", stored.dtype, described["dtype"])
            self.settings = settings = settings.model_copy(update={"dtype": described["dtype"]})
        self._commit(manifest | {"settings": settings.model_dump(mode="json")}, behavior)

    def _commit(self, manifest: dict[str, Any], behavior: Behavior | None) -> None:
        """Check the whole study, and only then write its manifest."""
        settings = self.settings
        prompts = behavior.prompts if behavior else self.all_prompts.values()
        if "imported" not in manifest:
            manifest["splits"] = manifests.splits_for(settings, prompts, manifest["splits"])
        if manifest["model"]:
            cached_layers(settings, manifest["model"]["layers"])
        if behavior:
            self._grader = behavior.grader
            if isinstance(behavior.grader, JudgeGrader):
                behavior.grader.check()
            manifest["prompts"] = _digest_of_prompts(behavior)
        self.manifest, self.splits = manifest, manifest["splits"]
        self.all_prompts = {prompt.id: prompt for prompt in prompts}
        self.meaning = manifest["behavior"]["meaning"]
        if self._crew:
            self._prepare(self._crew)
        if not self.folder.exists or digest(self.folder.manifest()) != digest(manifest):
            with self.folder.writing():
                if behavior:
                    self._write_prompts(behavior)
                self.folder.write_json(manifest, MANIFEST)

    def _write_prompts(self, behavior: Behavior) -> None:
        self.folder.add_part("prompts", map(asdict, behavior.prompts))

    def _check_settled(self, behavior: Behavior) -> None:
        if digest(behavior.grader_spec) == self.grader_digest:
            return
        for rollout in self.stored("rollouts"):
            prompt = self.all_prompts[rollout.prompt]
            if rollout.ended == "settled" and not behavior.grader.settled(prompt, rollout.answer):
                raise ForelensError(
                    "The run's rollouts stopped as soon as its grader was sure, too early for this "
                    f"one. To draw them again, remove {self.folder.path / 'rollouts'}."
                )

    def _hire(self) -> dict[str, Any]:
        if self._crew is None:
            if not self.settings.model:
                raise ForelensError("This run was imported without a model. Give --model.")
            self.progress.stage(f"Loading {Path(self.settings.model).name}")
            if self.hardware.workers:
                from analyses.cluster import RayWorkers

                self._crew = RayWorkers(self.settings, self.hardware)
            else:
                self._crew = OneProcess(self.settings, self.hardware, self._loaded)
        described = self._crew.describe()
        if described["slow_because"]:
            self.progress.note(
                f"Taking the slower exact path, because of {described['slow_because']}."
            )
        return described

    @property
    def crew(self) -> Crew:
        """Loads the model the first time that there is work for it."""
        if not self._prepared:
            described = self._hire()
            manifests.check_model(self.manifest["model"], described)
        assert self._crew is not None
        return self._crew if self._prepared else self._prepare(self._crew)

    def _check_live_model(self) -> None:
        """A model in this process may have been hooked or edited since it was last used."""
        if isinstance(self._crew, OneProcess):
            manifests.check_model(self.manifest["model"], self._crew.describe())

    def _prepare(self, crew: Crew) -> Crew:
        prompts = [] if self.imported else [p for split in SPLITS for p in self.prompts(split)]
        crew.prepare(self.settings, self.behavior, prompts)
        self._prepared = True
        return crew

    @property
    def behavior(self) -> Behavior:
        """As the workers need it: with no prompts, and none of the user's code."""
        stored = self.manifest["behavior"]
        spec, frame = stored["grader"], stored["scaffold"]
        grader = grader_from_spec(spec) if spec else _AbsentFunction()
        scaffold = Scaffold(**frame | {"words": tuple(frame["words"])}) if frame else None
        return Behavior(stored["name"], stored["meaning"], (), grader, scaffold, spec)

    @property
    def grader(self) -> Grader:
        return self._grader or self.behavior.grader

    @property
    def depth(self) -> int:
        if not self.manifest["model"]:
            raise ForelensError("This run was imported without a model. Give --model.")
        return self.manifest["model"]["layers"]


def _digest_of_prompts(behavior: Behavior) -> str:
    return digest(part_bytes(asdict(prompt) for prompt in behavior.prompts))
