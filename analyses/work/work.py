"""Computing what a run lacks: its samples, and the results that are made of them."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

from analyses.run.records import Forced, Rollout, Steered
from analyses.run.results import Values
from analyses.run.run import Run
from analyses.work import planning
from analyses.work.backlog import Backlog, Drafts, Plan
from analyses.work.checks import check_model
from analyses.work.crew import Crew
from analyses.work.grading import Grading, stored_behavior
from analyses.work.jobs import Job, ReadSentences, ReadTokens, Residuals
from analyses.work.lengths import expected_length, lengths_of, share_until_settled
from analyses.work.progress import Progress
from analyses.work.views import refresh_views
from analyses.work.worker import Worker
from interp.engine.programs.sampling import Sampled
from interp.errors import ForelensError
from interp.site import Tap
from interp.store.activation_store import ActivationStore
from interp.store.folder import DamagedFile
from interp.trace import Trace
from steering.cost import Lengths

if TYPE_CHECKING:
    from analyses.work.cluster import RayWorkers

T = TypeVar("T")
_ATTEMPTS = 4  # a job is left undone only where a worker is lost
_LAYERS_IN_A_ROW = 8  # a shard with more layers holds fewer responses, to bound its memory
_ENOUGH_FOR_LENGTHS = 12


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
            self._require_disk(jobs)
            workers, grader = self.workers, self.grading.behavior.grader
            self._adopt_tokenizer()
            if jobs[0].graded:
                self.grading.prepare()
                self.grading.catch_up()
                if not grader.waits:
                    stack.enter_context(grader.loaded())
            undone = 0
            while jobs := list(plan()):
                names = {job.name for job in jobs}
                self._do(stage, plan, workers, jobs)
                self.grading.catch_up()
                undone += any(job.name in names for job in plan())
                if undone == _ATTEMPTS:
                    raise ForelensError("Workers keep dying. What they finished is kept.")

    def _do(self, stage: str, plan: Plan, workers: "Worker | RayWorkers", jobs: list[Job]) -> None:
        lengths, known = self._lengths()

        def foreseen(jobs: list[Job]) -> float:
            each = ((job.tokens(lengths), job) for job in jobs if known or job.knows_its_length)
            return sum(own.sampled if job.samples else own.read for own, job in each)

        most_rows = self.crew.hardware.part_rows // max(
            1, -(-len(jobs[0].taps) // _LAYERS_IN_A_ROW)
        )
        drafts = self.undamaged(self.run.samples.drafts)
        backlog = Backlog(plan, self._save, drafts, foreseen, most_rows, self.progress, stage)
        try:
            workers.do(backlog)
        finally:
            backlog.flush()

    def _save(self, records: list[tuple[Job, Any]], drafts: Drafts) -> None:
        by_kind: dict[type, list[Any]] = defaultdict(list)
        residuals = {}
        for _, record in records:
            by_kind[type(record)].append(record)
            if isinstance(record, Residuals):
                residuals[record.trace] = record.found
            elif isinstance(record, Sampled) and record.residuals:
                residuals[record.trace.key] = record.residuals
        if residuals:  # first: once the traces are there, their rows count as done
            job = records[0][0]  # a stage's jobs all read the same
            store = self.token_residuals if isinstance(job, ReadTokens) else self.residuals
            store.add(job.taps, residuals)
        traces = [one.trace for one in by_kind[Sampled]]
        for kind, own in (
            ("traces", traces),
            ("rollouts", by_kind[Rollout]),
            ("steered", by_kind[Steered]),
        ):
            if own:
                self.grading.save(kind, own)
        forced = [Forced(one.trace.key, one.forced) for one in by_kind[Sampled] if one.forced]
        if forced := forced + by_kind[Forced]:
            self.run.samples.add_forced(forced)
        self.run.samples.set_drafts(drafts)

    def _adopt_tokenizer(self) -> None:
        if not (model := self.run.model).tokenizer:
            model = model.model_copy(update={"tokenizer": self._tokenizer})
            self.run.update(self.run.manifest.model_copy(update={"model": model}))

    def _lengths(self) -> tuple[Lengths, bool]:
        """And whether they are the run's own, from enough to have outlasted the first batch."""
        run, settings, behavior = self.run, self.run.settings, self.grading.behavior
        traces = [trace for trace in run.stored("traces") if trace.response_ids]
        enough = min(2 * self.crew.hardware.batch_rows, settings.val * settings.responses)
        if len(traces) < min(enough, _ENOUGH_FOR_LENGTHS):
            return lengths_of([], expected_length(0, settings, behavior), settings.format), False
        settled = share_until_settled(
            traces, run.all_prompts, stored_behavior(run.manifest.behavior).grader
        )
        mean = fmean(len(trace.response_ids) for trace in traces)
        return lengths_of(traces, mean, settings.format, settled), len(traces) >= enough

    def bytes_for(self, jobs: Sequence[Job], lengths: Lengths) -> float:
        """That their residuals take on disk."""
        width = 2 if self.run.settings.dtype in ("bfloat16", "float16") else 4
        return sum(job.stored_vectors(lengths) for job in jobs) * self.run.model.d_model * width

    def _require_disk(self, jobs: Sequence[Job]) -> None:
        needed, free = (
            self.bytes_for(jobs, self._lengths()[0]),
            shutil.disk_usage(self.run.path).free,
        )
        if needed > free:
            raise ForelensError(
                f"The activations would take about {needed / 1e9:,.1f} GB, and the disk of "
                f"{self.run.path} has {free / 1e9:,.1f} GB free. Use fewer --layers or responses, "
                "or another disk."
            )
