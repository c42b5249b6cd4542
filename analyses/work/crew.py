"""Who runs the model: this process, or Ray workers. It is loaded when there is work for it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from analyses.run.manifest import ModelRecord
from analyses.settings import Hardware, Settings
from analyses.work.checks import check_model
from interp.errors import ForelensError
from interp.progress import Progress

if TYPE_CHECKING:
    from analyses.work.cluster import RayWorkers
    from analyses.work.worker import Described, Worker


class Crew:
    def __init__(self, hardware: Hardware, model: Any, progress: Progress) -> None:
        if hardware.workers and model is not None:
            raise ForelensError("Workers load the model themselves: give its name or folder.")
        self.hardware, self.given_model, self._progress = hardware, model, progress
        self.hired: Worker | RayWorkers | None = None
        self.shared = model is not None  # whether the user has the model in hand
        self._first_seen: ModelRecord | None = None

    def hire(self, settings: Settings) -> "Worker | RayWorkers":
        if self.hired is None:
            if not settings.model:
                raise ForelensError("This run was imported without a model. Give --model.")
            self._progress.stage(f"Loading {Path(settings.model).name}")
            if self.hardware.workers:
                from analyses.work.cluster import RayWorkers

                self.hired = RayWorkers(settings, self.hardware, self._progress.note)
            else:
                from analyses.work.worker import Worker

                self.hired = Worker(settings, self.hardware, self.given_model)
            if reason := self.hired.slow_because():
                self._progress.note(f"Taking the slower exact path, because of {reason}.")
        return self.hired

    def describe(self, settings: Settings) -> "Described":
        described = self.hire(settings).describe()
        self._first_seen = self._first_seen or described.model
        return described

    def free_gpus(self) -> None:
        """Before this process uses a GPU itself."""
        if self.hardware.workers and self.hired:
            cast("RayWorkers", self.hired).free_local_gpus()

    def check_unchanged(self) -> None:
        """A model that the user holds may have been hooked or edited since it was last used."""
        if self.shared and self.hired and self._first_seen:
            check_model(self._first_seen, self.hired.describe().model)
