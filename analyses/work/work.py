"""Computing what a run lacks: its samples, and the results that are made of them."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from analyses.run.results import Values
from analyses.run.run import Run
from analyses.work import planning
from analyses.work.backlog import Backlog, Plan
from analyses.work.checks import check_model
from analyses.work.crew import Crew
from analyses.work.grading import Grading, stored_behavior
from analyses.work.jobs import Job, ReadSentences, ReadTokens
from analyses.work.lengths import lengths_in
from analyses.work.saving import Saver
from analyses.work.views import refresh_views
from analyses.work.worker import Worker
from interp.errors import ForelensError
from interp.progress import Progress
from interp.site import Tap
from interp.store.activation_store import ActivationStore
from interp.store.folder import DamagedFile
from interp.trace import Trace
from steering.cost import Lengths

if TYPE_CHECKING:
    from analyses.work.cluster import RayWorkers

T = TypeVar("T")
_ATTEMPTS = 4  # a job is left undone only where a worker is lost


class Work:
    def __init__(self, run: Run, crew: Crew, grading: Grading, progress: Progress) -> None:
        self.run, self.crew, self.grading, self.progress = run, crew, grading, progress
        self._session: ExitStack | None = None
        self._prepared = False

    @contextmanager
    def session(self) -> Iterator[None]:
        """Inside, what is stored is sound and graded. A lock that is taken is kept to the end."""
        if self._session is not None:
            yield
            return
        self.crew.check_unchanged()
        with ExitStack() as self._session:
            self._session.callback(setattr, self, "_session", None)
            self.undamaged(self.grading.catch_up)
            self.refresh_views()
            yield
            self.refresh_views()

    def refresh_views(self, always: bool = False) -> None:
        if (always or self.run.was_written) and not self.run.earlier:
            with self.run.reads.paused():
                self.undamaged(lambda: refresh_views(self.run))

    def undamaged(self, read: Callable[[], T]) -> T:
        while True:
            try:
                return read()
            except DamagedFile as damage:
                self.set_aside(damage.path)

    def set_aside(self, path: Path) -> None:
        self.progress.note(f"{path} is damaged. What it held will be redone.")
        self.run.set_aside(path)

    def result(
        self,
        name: str,
        compute: Callable[[], Values],
        is_whole: Callable[[Values], object] = lambda values: True,
    ) -> Values:
        """The stored one, if all that it read is unchanged and it `is_whole`. Or else a new one."""
        run = self.run
        with self.session():
            saved = self.undamaged(lambda: run.current(name))
            if saved and is_whole(saved.values):
                run.reads.note(*saved.read)
                return saved.values
            with run.writing(), run.reads.recording() as read:
                values = compute()
            run.save_result(name, read, values)
            return values

    @cached_property
    def residuals(self) -> ActivationStore:
        return self.run.files.residuals(self.set_aside)

    @cached_property
    def token_residuals(self) -> ActivationStore:
        """Its `ends` hold every token. `run.files.remove_tokens` frees the disk afterwards."""
        return self.run.files.residuals(self.set_aside, tokens=True)

    @property
    def workers(self) -> "Worker | RayWorkers":
        """Loads the model the first time that there is work for it."""
        run, settings = self.run, self.run.settings_with_paths
        if not self._prepared:
            run.require_path("model")
            found = self.crew.describe(settings).model
            check_model(run.model, found)
            behavior, imported = stored_behavior(run.manifest.behavior), run.manifest.imported
            self.crew.hire(settings).prepare(settings, behavior, planning.prompts_of(run), imported)
            self._prepared, self._tokenizer = True, found.tokenizer
        return self.crew.hire(settings)

    def prepare_again(self) -> None:
        """After a change to how responses are written."""
        self._prepared = False

    @property
    def local_worker(self) -> Worker:
        if self.crew.hardware.workers or not isinstance(worker := self.workers, Worker):
            raise ForelensError(
                "With workers, the model is not in this process. Leave out --workers."
            )
        return worker

    def traces(self, *splits: str) -> list[Trace]:
        """The splits' unsteered responses. Their residuals are cached in the same pass."""
        behavior = self.grading.behavior
        self.fill("Sampling responses", lambda: planning.responses(self.run, behavior, splits))
        return self.run.stored_traces(*splits)

    def tokenized(self, traces: Sequence[Trace]) -> list[Trace]:
        """Published traces are stored as text, and only the model can give them tokens."""
        if all(trace.prompt_ids for trace in traces):
            return list(traces)
        with self.run.reads.paused():
            return self.workers.tokenized([self.run.all_prompts[t.prompt] for t in traces], traces)

    def rollouts(self, traces: Sequence[Trace], cuts: dict[str, list[int]]) -> None:
        self.fill("Resampling", lambda: planning.rollouts(self.run, traces, cuts))

    def forced(self, traces: Sequence[Trace]) -> None:
        behavior = self.grading.behavior
        self.fill("Forcing answers", lambda: planning.forced_answers(self.run, behavior, traces))

    def activations(self, traces: Sequence[Trace], taps: Sequence[Tap]) -> None:
        """Puts the traces' activations at each sentence in `residuals`."""
        wanted = self.run, ReadSentences, self.residuals, traces, taps
        self.fill("Reading activations", lambda: planning.readings(*wanted))

    def tokens(self, traces: Sequence[Trace], taps: Sequence[Tap]) -> None:
        wanted = self.run, ReadTokens, self.token_residuals, traces, taps
        self.fill("Reading tokens for SAEs", lambda: planning.readings(*wanted))

    def fill(self, stage: str, plan: Plan) -> None:
        """Do the plan's jobs until it has none. It is asked again as their rows come in."""
        with self.session(), self.run.reads.paused(), ExitStack() as stack:
            if not (jobs := self.undamaged(lambda: list(plan()))):
                return
            assert self._session is not None
            self._session.enter_context(self.run.writing())
            lengths, are_known = lengths_in(self.run, self.crew.hardware.batch_rows)
            self._require_disk(self.bytes_for(jobs, lengths))
            _, grader, model = self.workers, self.grading.behavior.grader, self.run.model
            if not model.tokenizer:  # as in a run of an earlier format
                model = model.model_copy(update={"tokenizer": self._tokenizer})
                self.run.update(self.run.manifest.model_copy(update={"model": model}))
            if jobs[0].graded:
                self.grading.prepare()
                self.grading.catch_up()
                if not grader.waits:
                    stack.enter_context(grader.loaded())
            jobs, undone = list(plan()), 0
            while jobs:
                names = {job.name for job in jobs}
                foreseeable = are_known or jobs[0].knows_its_length
                self._do(stage, plan, jobs[0], lengths if foreseeable else None)
                self.grading.catch_up()
                jobs = list(plan())
                undone += any(job.name in names for job in jobs)
                if undone == _ATTEMPTS:
                    raise ForelensError("Workers keep dying. What they finished is kept.")

    def _do(self, stage: str, plan: Plan, like: Job, lengths: Lengths | None) -> None:
        store = self.token_residuals if isinstance(like, ReadTokens) else self.residuals
        most_rows = self.crew.hardware.part_rows
        saver = self.undamaged(lambda: Saver(self.run, self.grading, store, most_rows))
        try:
            self.workers.do(Backlog(plan, saver, lengths, self.progress, stage))
        finally:
            saver.flush()

    def bytes_for(self, jobs: Sequence[Job], lengths: Lengths) -> float:
        """That their residuals take on disk."""
        width = 2 if self.run.settings.dtype in ("bfloat16", "float16") else 4
        return sum(job.stored_vectors(lengths) for job in jobs) * self.run.model.d_model * width

    def _require_disk(self, needed: float) -> None:
        if needed > (free := shutil.disk_usage(self.run.path).free):
            raise ForelensError(
                f"The activations would take about {needed / 1e9:,.1f} GB, and the disk of "
                f"{self.run.path} has {free / 1e9:,.1f} GB free. Use fewer --layers or responses, "
                "or another disk."
            )
