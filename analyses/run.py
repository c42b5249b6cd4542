"""A run folder as it stands. Reading one loads no model and runs no grader."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analyses.manifest import read_manifest
from analyses.settings import Settings, validated
from analyses.splits import SPLITS
from interp.behaviors.types import Prompt
from interp.errors import ForelensError, unknown
from interp.run_folder import DamagedFile, RunFolder, digest
from interp.site import ModelId
from interp.trace import Outcome, Trace

SAMPLE_FOLDERS = ("traces", "rollouts", "steered")
# The groups of settings that each stage's results depend on.
STAGE_SETTINGS = {
    "probes": ("sizes", "probes"),
    "features": ("sizes", "probes", "features"),
    "steering": ("sizes", "probes", "features", "steering"),
}
_ROW_COLUMNS = [
    "prompt",
    "group",
    "response",
    "step",
    "part",
    "text",
    "total",
    "count",
    "variance",
    "exact",
    "outcome",
    "grade",
]


@dataclass(frozen=True, kw_only=True)
class Rollout(Outcome):
    prompt: str
    trace: str  # the key of the trace whose prefix it continues
    step: int
    number: int


@dataclass(frozen=True, kw_only=True)
class Steered(Trace):
    arm: str  # a digest of the policy's description


_RECORDS: dict[str, Any] = {"traces": Trace, "rollouts": Rollout, "steered": Steered}


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = RunFolder(folder)
        self._parts: dict[Path, list[Any]] = {}
        self._adopt(read_manifest(self.folder))

    def _adopt(self, manifest: dict[str, Any]) -> None:
        self.settings = validated(Settings, manifest["settings"])
        self.meaning: str = manifest["behavior"]["meaning"]
        self.splits: dict[str, list[str]] = manifest["splits"]
        part = self.folder.file("prompts", f"{manifest['prompts']}.jsonl")
        self.manifest = manifest
        try:
            self.all_prompts = {row["id"]: Prompt(**row) for row in self.folder.read_part(part)}
        except (DamagedFile, FileNotFoundError, TypeError, KeyError):
            raise ForelensError(
                f"{part} is damaged or missing. Name the run's behaviour again to restore it."
            ) from None
        if not all(self.all_prompts.keys() >= set(ids) for ids in self.splits.values()):
            raise self.folder.damaged_manifest()

    @property
    def imported(self) -> bool:
        return "imported" in self.manifest

    @property
    def opening(self) -> str:
        """What a scaffold writes for the model before each response."""
        scaffolded = self.settings.format == "scaffold"
        return self.manifest["behavior"]["scaffold"]["opening"] if scaffolded else ""

    @property
    def model_id(self) -> ModelId:
        return ModelId(self.manifest["model"]["name"], self.manifest["model"]["revision"])

    def prompts(self, split: str) -> list[Prompt]:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return [self.all_prompts[id] for id in self.splits[split][: getattr(self.settings, split)]]

    def stored(self, kind: str) -> Iterator[Any]:
        """Every graded record of a kind."""
        for path in self.folder.parts(kind):
            if self.imported and path not in self._parts:
                self._parts[path] = self.ungraded(path)  # they come with the file's own grades
            if path not in self._parts:
                grades = self.grades_of(path)
                if grades is None:
                    continue
                pairs = zip(self.ungraded(path), grades, strict=True)
                self._parts[path] = [replace(record, grade=grade) for record, grade in pairs]
            yield from self._parts[path]

    def ungraded(self, path: Path) -> list[Any]:
        try:
            return [_RECORDS[path.parent.name](**row) for row in self.folder.read_part(path)]
        except TypeError:
            raise DamagedFile(path) from None

    def grades_of(self, path: Path, any_grader: bool = False) -> list[int | None] | None:
        """A part's grades under the run's grader, if it has been graded."""
        names = "grades", f"{path.stem}.json"
        if (saved := self.folder.read_json(*names)) is None:
            return None
        if not isinstance(saved, dict) or saved.get("check") != digest(saved.get("grades")):
            raise DamagedFile(self.folder.file(*names))
        return saved["grades"] if any_grader or saved.get("grader") == self.grader_digest else None

    @property
    def grader_digest(self) -> str:
        return digest(self.manifest["behavior"]["grader"])

    def base_traces(self) -> dict[tuple[str, int], Trace]:
        return {(trace.prompt, trace.response): trace for trace in self.stored("traces")}

    def stored_traces(self, split: str) -> list[Trace]:
        found, count = self.base_traces(), self.settings.responses_in(split)
        wanted = ((prompt.id, number) for prompt in self.prompts(split) for number in range(count))
        return [found[key] for key in wanted if key in found]

    def rollouts(self) -> dict[tuple[str, int], dict[int, Rollout]]:
        """By trace and step, then by number. Rollouts past the setting are kept but unused."""
        found: dict[tuple[str, int], dict[int, Rollout]] = defaultdict(dict)
        for rollout in self.stored("rollouts"):
            if rollout.number < self.settings.rollouts:
                found[rollout.trace, rollout.step][rollout.number] = rollout
        return dict(found)

    def to_resample(self, split: str) -> list[Trace]:
        """Every prompt's first response, then every second one, and so on."""
        traces = sorted(self.stored_traces(split), key=lambda trace: trace.response)
        return [] if self.imported else traces[: self.settings.resampled_in(split)]

    def rows(self, split: str) -> pd.DataFrame:
        """One row for each prefix, as `Activations.rows` describes, without labels."""
        rollouts, rows = self.rollouts(), []
        resampled = {trace.key for trace in self.to_resample(split)}
        first: dict[str, str] = {}
        for trace in self.stored_traces(split):
            group = self.all_prompts[trace.prompt].group or trace.prompt
            first.setdefault(trace.prompt, trace.key)
            for step, (part, text) in enumerate(
                zip(trace.parts, ["", *trace.sentences], strict=True)
            ):
                # A prompt's responses share the rollouts from the bare prompt.
                key = trace.key if step else first[trace.prompt]
                own = rollouts.get((key, step), {}) if key in resampled else {}
                measured = _measured(trace, step, own, self.settings.rollouts)
                where = trace.prompt, group, trace.response, step, part, text
                # After a scaffold's last sentence only its lead-in is left, so the odds are known.
                exact = trace.odds is not None and step == trace.reasoning_sentences
                rows.append((*where, *measured, exact, trace.value, trace.grade))
        return pd.DataFrame(rows, columns=_ROW_COLUMNS).astype(
            {"outcome": float, "grade": float, "total": float, "variance": float}
        )

    def result(self, stage: str) -> dict[str, Any] | None:
        """A stage's results, if they were computed under the present settings and grades."""
        saved = self.folder.read_json("results", f"{stage}.json")
        if saved is None:
            return None
        if not isinstance(saved, dict) or saved.get("check") != digest(saved.get("result")):
            raise DamagedFile(self.folder.file("results", f"{stage}.json"))
        return saved["result"] if saved.get("inputs") == self.inputs_of(stage) else None

    def inputs_of(self, stage: str) -> str:
        samples = [(t.key, t.grade) for split in SPLITS for t in self.stored_traces(split)]
        return digest(
            [self.settings.of_groups(*STAGE_SETTINGS[stage]), self.grader_digest, samples]
        )


def _measured(
    trace: Trace, step: int, rollouts: dict[int, Rollout], nominal: int
) -> tuple[float, int, float]:
    """The total, count and variance of a prefix's rollouts."""
    whole = step == len(trace.sentences) > 0
    if trace.published:
        count = 1 if whole else nominal
        return trace.published["measured"][step] * count, count, np.nan
    if whole:  # nothing is left to resample: the response's own grade is its future
        return (0.0, 0, np.nan) if trace.grade is None else (trace.grade, 1, np.nan)
    values = [one.value for _, one in sorted(rollouts.items()) if one.value is not None]
    variance = float(np.var(values, ddof=1)) if len(values) > 1 else np.nan
    return float(np.sum(values)), len(values), variance


def as_record(sample: Outcome) -> dict[str, Any]:
    return {
        name: value
        for name, value in asdict(sample).items()
        if value is not None or name in ("answer", "answer_start")
    }
