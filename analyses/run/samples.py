"""A run's samples. Grades are kept apart, so a grader that fails or changes costs no sampling."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from analyses.run.manifest import BehaviorRecord
from analyses.run.records import KINDS, Forced, Sample, as_record, identity
from interp.store.digests import digest
from interp.store.folder import DamagedFile, Folder, shard_bytes
from interp.trace import Draft

_CHECKED = ("grades", "odds", "stated_after")


class Samples:
    def __init__(self, folder: Folder, behavior: BehaviorRecord | None) -> None:
        """With no `behavior`, samples came with their own grades."""
        self._folder, self._grading = folder, behavior.grading if behavior else None
        self._forced_under = behavior.gradings if behavior else {None}
        self._graded: dict[Path, list[Sample]] = {}

    def of(self, kind: str) -> list[Any]:
        found = (
            self.graded(shard)
            or [replace(one, grade=None, odds=None, pending=True) for one in self.read(shard)]
            for shard in self._folder.shards(kind)
        )
        return list({identity(one): one for shard in found for one in shard}.values())

    @property
    def has_drawn(self) -> bool:
        """Whether it holds any but its first responses."""
        return any(map(self._folder.shards, ("rollouts", "steered", "forced")))

    def as_imported(self) -> list[Any]:
        """With their own labels, and no grader's."""
        found = (trace for shard in self._folder.shards("traces") for trace in self.read(shard))
        return list({identity(trace): trace for trace in found}.values())

    def shards(self) -> list[Path]:
        return [path for kind in KINDS for path in self._folder.shards(kind)]

    def add(self, kind: str, samples: Sequence[Sample], graded: Sequence[Sample] = ()) -> Path:
        data = shard_bytes(map(as_record, samples))
        if graded:  # first, so that a reader never finds the shard without its grades
            self.set_grades(self._folder.file(kind, f"{digest(data)}.jsonl"), graded)
        return self._folder.add_shard(kind, data)

    def remove(self, shards: Iterable[Path]) -> None:
        for shard in shards:
            shard.unlink()
            self._grades_file(shard).unlink(missing_ok=True)

    def forced(self) -> dict[str, list[float | None]]:
        """By the trace's key."""
        rows = (
            row for shard in self._folder.shards("forced") for row in self._folder.read_shard(shard)
        )
        return {row["trace"]: row["odds"] for row in rows if row["grading"] in self._forced_under}

    def add_forced(self, found: Sequence[Forced]) -> None:
        rows = ({"trace": key, "grading": self._grading, "odds": odds} for key, odds in found)
        self._folder.add_shard("forced", shard_bytes(rows))

    def stated(self) -> dict[str, list[float | None]]:
        """By the trace's key, what a Python function found stated. Other graders look afresh."""
        saved = self._folder.read_checked(self._folder.file("stated.json"), "stated") or {}
        return saved["stated"] if saved and saved.get("grader") == self._grading else {}

    def set_stated(self, stated: dict[str, list[float | None]]) -> None:
        saved = {"grader": self._grading, "stated": stated}
        self._folder.write_checked(self._folder.file("stated.json"), saved, "stated")

    def drafts(self) -> dict[str, dict[int, Draft]]:
        """By job and stream, the rows that were being written when their job was stopped."""
        saved = self._folder.read_checked(self._folder.file("drafts.json"), "drafts") or {}
        own = saved.get("drafts", {})
        return {job: {one["stream"]: Draft(**one) for one in own[job]} for job in own}

    def set_drafts(self, drafts: Mapping[str, Mapping[int, Draft]]) -> None:
        path = self._folder.file("drafts.json")
        if saved := {job: list(map(vars, own.values())) for job, own in drafts.items() if own}:
            self._folder.write_checked(path, {"drafts": saved}, "drafts")
        else:
            path.unlink(missing_ok=True)

    def read(self, shard: Path) -> list[Sample]:
        """As they were sampled."""
        try:
            return [KINDS[shard.parent.name](**row) for row in self._folder.read_shard(shard)]
        except TypeError:
            raise DamagedFile(shard) from None

    def graded(self, shard: Path, any_grader: bool = False) -> list[Sample] | None:
        """With the grades of the grader in use, if it has given them."""
        if shard in self._graded:
            return self._graded[shard]
        if self._grading is None:
            return self._graded.setdefault(shard, self.read(shard))
        saved = self._folder.read_checked(self._grades_file(shard), *_CHECKED)
        if not saved or not (any_grader or saved.get("grader") == self._grading):
            return None
        samples = self.read(shard)
        odds = saved.get("odds") or [one.odds for one in samples]
        found = zip(samples, saved["grades"], odds, strict=True)
        samples = [replace(one, grade=grade, odds=chance) for one, grade, chance in found]
        if stated := saved.get("stated_after"):
            samples = [
                one if count is None else replace(one, stated_after=count)  # type: ignore[call-arg]
                for one, count in zip(samples, stated, strict=True)
            ]
        return samples if any_grader else self._graded.setdefault(shard, samples)

    def set_grades(self, shard: Path, graded: Sequence[Sample]) -> None:
        self._graded.pop(shard, None)
        saved: dict[str, Any] = {"grader": self._grading, "grades": [one.grade for one in graded]}
        if any(one.odds is not None for one in graded):
            saved["odds"] = [one.odds for one in graded]
        stated = [getattr(one, "stated_after", None) for one in graded]
        if any(count is not None for count in stated):
            saved["stated_after"] = stated
        self._folder.write_checked(self._grades_file(shard), saved, *_CHECKED)

    def _grades_file(self, shard: Path) -> Path:
        return self._folder.file("grades", f"{shard.stem}.json")
