"""Grades are kept apart from samples, so a grader that fails or changes costs no sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from analyses.opening import OpenRun
from analyses.run import SAMPLE_FOLDERS
from interp.errors import ForelensError
from interp.run_folder import DamagedFile, digest
from interp.trace import graded


class GradedRun(OpenRun):
    def set_aside(self, path: Path) -> None:
        self.progress.note(f"{path} is damaged. Its part will be redone.")
        self.folder.set_aside(path)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Holds the folder's lock, with damaged parts set aside and the rest graded."""
        if not self.folder.held:
            self._check_live_model()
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
            records = graded(records, prompts, self.grader)
            new_grades, changed = (record.grade for record in records), 0
            results = [(path, [next(new_grades) for _ in part], old) for path, part, old in todo]
            for _, grades, old in results:
                changed += sum(a != b for a, b in zip(grades, old or grades, strict=True))
            for stale in self.folder.files("results", ".json") if changed else ():
                stale.unlink()
            for path, grades, _ in results:
                self._parts.pop(path, None)
                self._write_grades(path, grades)
            return changed

    def _to_grade(self, path: Path, again: bool) -> tuple[Path, list[Any], Any] | None:
        try:
            part, old = self.ungraded(path), self.grades_of(path, any_grader=again)
        except DamagedFile as damage:
            self.set_aside(damage.path)
            return self._to_grade(path, again) if path.exists() else None
        return (path, part, old) if again or old is None else None

    def _write_grades(self, path: Path, grades: list[int | None]) -> None:
        saved = {"grader": self.grader_digest, "check": digest(grades), "grades": grades}
        self.folder.write_json(saved, "grades", f"{path.stem}.json")
