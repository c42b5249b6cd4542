"""A run that can fill in what it lacks: responses, rollouts, activations and grades."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analyses import manifest as manifests
from analyses.crew import Crew, OneProcess, RayWorkers, into_parts
from analyses.layers import cached_layers, check_range
from analyses.progress import Progress
from analyses.run import SAMPLE_FOLDERS, Run, as_record
from analyses.settings import Settings, sort_options, validated
from analyses.splits import SPLITS
from interp.behaviors import Behavior, Grader, JudgeGrader, Prompt, Scaffold, grader_from_spec
from interp.errors import ForelensError
from interp.run_folder import MANIFEST, DamagedFile, RunFolder, digest, part_bytes
from interp.trace import Trace, graded

if TYPE_CHECKING:
    from interp.activation_store import ActivationStore
    from steering.policies import Policy

_LAYERS_IN_A_ROW = 8  # a part with more layers holds fewer responses, to bound its memory


class _NeverSettled:
    """Stands in for a grader that stays in this process."""

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[int | None]:
        raise ForelensError("This run is graded by a Python function. Pass its behaviour again.")

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        return False


class Sampling(Run):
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
        if asked.get("model") and Path(asked["model"]).expanduser().is_dir():
            asked["model"] = str(Path(asked["model"]).expanduser().resolve())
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
        if path.is_file() or any(path.glob("[!.]*")) and not (path / "prompts").exists():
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
        manifest = self.folder.manifest()
        stored = validated(Settings, manifest.get("settings", {}))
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
        if (
            self._loaded
            or settings.model != stored.model
            or (settings.model and not manifest["model"])
        ):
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
            self.crew  # noqa: B018 - checks that the prompts fit the model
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
        if self._crew is None:
            described = self._hire()
            manifests.check_model(self.manifest["model"], described)
        assert self._crew is not None
        if not self._prepared:
            prompts = [] if self.imported else [p for split in SPLITS for p in self.prompts(split)]
            self._crew.prepare(self.settings, self.behavior, prompts)
            self._prepared = True
        return self._crew

    @property
    def behavior(self) -> Behavior:
        """As the workers need it: with no prompts, and none of the user's code."""
        stored = self.manifest["behavior"]
        spec, frame = stored["grader"], stored["scaffold"]
        grader = grader_from_spec(spec, allow_judge=True) if spec else _NeverSettled()
        scaffold = Scaffold(**frame | {"words": tuple(frame["words"])}) if frame else None
        return Behavior(stored["name"], stored["meaning"], (), grader, scaffold, spec)

    @property
    def depth(self) -> int:
        if not self.manifest["model"]:
            raise ForelensError("This run was imported without a model. Give --model.")
        return self.manifest["model"]["layers"]

    @cached_property
    def store(self) -> "ActivationStore":
        from interp.activation_store import ActivationStore

        return ActivationStore(self.folder, self.set_aside)

    def set_aside(self, path: Path) -> None:
        self.progress.note(f"{path} is damaged. Its part will be redone.")
        self.folder.set_aside(path)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Holds the folder's lock, with damaged parts set aside and the rest graded."""
        with self.folder.writing():
            if digest(self.folder.manifest()) != digest(self.manifest):
                raise ForelensError(
                    f"The settings of {self.folder.path} have changed. Open it again."
                )
            self.grade(again=self._regrade)
            self._regrade = False
            yield

    def grade(self, again: bool = True) -> int:
        """Grade the stored answers, sampling nothing. Returns how many grades changed."""
        if self.imported:
            return 0
        with self.folder.writing():
            todo = [
                found
                for kind in SAMPLE_FOLDERS
                for path in self.folder.parts(kind)
                if (again or path not in self._parts) and (found := self._to_grade(path, again))
            ]
            if not todo:
                return 0
            records = [record for _, part, _ in todo for record in part]
            prompts = [self.all_prompts[record.prompt] for record in records]
            # One call, so that a judge is loaded once.
            records = graded(records, prompts, self._grader or self.behavior.grader)
            new_grades, changed = (record.grade for record in records), 0
            results = [(path, [next(new_grades) for _ in part], old) for path, part, old in todo]
            for _, grades, old in results:
                changed += sum(a != b for a, b in zip(grades, old or grades, strict=True))
            for stale in self.folder.files("results", ".json") if changed else ():
                stale.unlink()
            for path, grades, _ in results:
                self._parts.pop(path, None)
                self.write_grades(path, grades)
            return changed

    def _to_grade(self, path: Path, again: bool) -> tuple[Path, list[Any], Any] | None:
        try:
            part, old = self.ungraded(path), self.grades_of(path, any_grader=again)
        except DamagedFile as damage:
            self.set_aside(damage.path)
            return self._to_grade(path, again) if path.exists() else None
        return (path, part, old) if again or old is None else None

    def write_grades(self, path: Path, grades: list[int | None]) -> None:
        saved = {"grader": self.grader_digest, "check": digest(grades), "grades": grades}
        self.folder.write_json(saved, "grades", f"{path.stem}.json")

    def work(
        self, stage: str, job: str, parts: list[list[Any]], *shared: Any, total: int | None = None
    ) -> Iterator[Any]:
        if parts := [part for part in parts if part]:
            if (
                self.manifest["behavior"]["grader"] is None
                and not self._grader
                and job in ("sample", "resample", "steer")
            ):
                _NeverSettled().grade([], [])
            crew = self.crew
            tick = self.progress.stage(stage, total or sum(map(len, parts)))
            yield from crew.map(job, parts, *shared, tick=tick)

    def ensure_traces(self, *splits: str) -> None:
        if self.imported:
            return
        layers = cached_layers(self.settings, self.depth)
        with self.working():
            have = self.base_traces()
            wanted = [(p, self.settings.responses_in(s)) for s in splits for p in self.prompts(s)]
            weight = -(-len(layers) // _LAYERS_IN_A_ROW)
            parts = [
                [
                    (prompt, missing)
                    for prompt, count in part
                    if (missing := [n for n in range(count) if (prompt.id, n) not in have])
                ]
                for part in into_parts(
                    wanted, lambda item: item[1] * weight, self.hardware.part_rows
                )
            ]
            for found in self.work("Sampling responses", "sample", parts, layers):
                # The traces go last: once they are there, the part counts as done.
                if residuals := {trace.key: own for trace, own in found if own}:
                    self.store.add(layers, residuals)
                self.folder.add_part("traces", (as_record(trace) for trace, _ in found))
            self.grade(again=False)

    def ensure_rollouts(
        self, traces: Sequence[Trace], stage: str = "Resampling", first_step: int = 0
    ) -> None:
        def steps(trace: Trace) -> range:
            # The bare prompt is resampled once, with its first response.
            return range(max(first_step, min(1, trace.response)), max(1, len(trace.ends)))

        with self.working():
            have, count = self.rollouts(), self.settings.rollouts

            def missing(trace: Trace) -> dict[int, list[int]]:
                lacking = {
                    s: [n for n in range(count) if n not in have.get((trace.key, s), ())]
                    for s in steps(trace)
                }
                return {step: numbers for step, numbers in lacking.items() if numbers}

            ordered = sorted(
                {t.key: t for t in traces}.values(), key=lambda t: (t.prompt, t.response, t.key)
            )
            parts = [
                [(self.all_prompts[t.prompt], t, todo) for t in part if (todo := missing(t))]
                for part in into_parts(
                    ordered, lambda t: len(steps(t)) * count, self.hardware.part_rows
                )
            ]
            for rollouts in self.work(stage, "resample", parts):
                self.folder.add_part("rollouts", map(as_record, rollouts))
            self.grade(again=False)

    def ensure_activations(self, traces: Sequence[Trace], layers: Sequence[int]) -> None:
        check_range(list(layers), self.depth)
        with self.working():
            held = {layer: self.store.held(layer) for layer in layers}
            lacking = [layer for layer in layers if any(t.key not in held[layer] for t in traces)]
            # Reading a trace costs one pass, where sampling it took a step for each token.
            weight = -(-len(layers) // _LAYERS_IN_A_ROW)
            parts = [
                [
                    (self.all_prompts[t.prompt], t)
                    for t in part
                    if any(t.key not in held[n] for n in lacking)
                ]
                for part in into_parts(traces, lambda _: weight, self.hardware.part_rows)
            ]
            for residuals in self.work("Reading activations", "read", parts, lacking):
                self.store.add(lacking, residuals)

    def ensure_steered(
        self, policies: Sequence["Policy"], split: str, responses: int, stage: str = "Steering"
    ) -> list[list[Trace]]:
        """Each policy's responses. All arms share the prompts, the seeds and the grader."""
        from steering.policies import Unsteered

        if self.imported:
            raise ForelensError(
                "An imported run has no grader for new responses, so it cannot steer."
            )
        for policy in policies:
            policy.check(self.model_id)
        arms = [digest(policy.describe()) for policy in policies]
        keys = [(prompt.id, n) for prompt in self.prompts(split) for n in range(responses)]

        def stored() -> dict[tuple[str, str, int], Trace]:
            plain = digest(Unsteered().describe())
            found = {(t.arm, t.prompt, t.response): t for t in self.stored("steered")}
            return found | {
                (plain, *key): trace
                for key, trace in self.base_traces().items()
                if not trace.served
            }

        with self.working():
            have = stored()
            # By prompt, so that the arms share its computation.
            wanted = [
                (arm, policy, prompt)
                for prompt in self.prompts(split)
                for arm, policy in dict(zip(arms, policies, strict=True)).items()
            ]
            parts = [
                [
                    (policy, prompt, missing)
                    for arm, policy, prompt in part
                    if (missing := [n for n in range(responses) if (arm, prompt.id, n) not in have])
                ]
                for part in into_parts(
                    wanted, lambda item: item[1].rows * responses, self.hardware.part_rows
                )
            ]
            total = sum(len(item[2]) for part in parts for item in part)
            for traces in self.work(stage, "steer", parts, total=total):
                self.folder.add_part("steered", map(as_record, traces))
            self.grade(again=False)
            have = stored()
        return [[have[arm, *key] for key in keys] for arm in arms]

    def save_result(self, stage: str, result: dict[str, Any]) -> dict[str, Any]:
        saved = {"inputs": self.inputs_of(stage), "check": digest(result), "result": result}
        self.folder.write_json(saved, "results", f"{stage}.json")
        return result


def _digest_of_prompts(behavior: Behavior) -> str:
    return digest(part_bytes(asdict(prompt) for prompt in behavior.prompts))
