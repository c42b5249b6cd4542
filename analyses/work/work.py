"""Computing what a run lacks. Each method plans what is missing, and saves rows as they finish."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from analyses.run.layers import cached_taps
from analyses.run.records import KINDS, Forced, Sampled
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.checks import check_model
from analyses.work.crew import Crew
from analyses.work.grading import Grading, stored_behavior
from analyses.work.progress import Progress, TokenCount
from analyses.work.saving import Saver
from interp.behaviors import Prompt, forced_answer_for
from interp.errors import ForelensError
from interp.site import Tap, check_layers
from interp.store.folder import DamagedFile
from interp.trace import Trace

if TYPE_CHECKING:
    from analyses.work.cluster import RayWorkers
    from analyses.work.worker import Worker
    from interp.store.activation_store import ActivationStore
    from steering.policies import Policy

_ATTEMPTS = 4  # a job leaves rows undone only where a worker is lost
_LAYERS_IN_A_ROW = 8  # a shard with more layers holds fewer responses, to bound its memory


@dataclass(frozen=True)
class Item:
    """A worker's piece of a job."""

    arguments: tuple[Any, ...]
    rows: int = 1
    tokens: float = 0  # about how many it will take, if that is known


class Work:
    def __init__(self, run: Run, crew: Crew, grading: Grading, progress: Progress) -> None:
        self.run, self.crew, self.grading, self.progress = run, crew, grading, progress
        self._session: ExitStack | None = None
        self._prepared = False
        self.lost_samples = False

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
            yield

    def undamaged(self, read: Callable[[], Any]) -> Any:
        while True:
            try:
                return read()
            except DamagedFile as damage:
                self.set_aside(damage.path)

    def set_aside(self, path: Path) -> None:
        self.progress.note(f"{path} is damaged. What it held will be redone.")
        self.run.set_aside(path)
        self.lost_samples |= path.parent.name in KINDS

    @cached_property
    def residuals(self) -> "ActivationStore":
        return self.run.files.residuals(self.set_aside)

    @property
    def workers(self) -> "Worker | RayWorkers":
        """Loads the model the first time that there is work for it."""
        run, settings = self.run, self.run.settings_with_paths
        if not self._prepared:
            run.require_path("model")
            check_model(run.model, self.crew.describe(settings).model)
            prompts = [prompt for split in SPLITS for prompt in run.prompts(split)]
            behavior = stored_behavior(run.manifest.behavior)
            self.crew.hire(settings).prepare(settings, behavior, prompts, run.manifest.imported)
            self._prepared = True
        return self.crew.hire(settings)

    @property
    def local_worker(self) -> "Worker":
        from analyses.work.worker import Worker

        if self.crew.hardware.workers or not isinstance(worker := self.workers, Worker):
            raise ForelensError(
                "With workers, the model is not in this process. Leave out --workers."
            )
        return worker

    def traces(self, *splits: str) -> list[Trace]:
        """The splits' unsteered responses. Their residuals are cached in the same pass."""
        run = self.run
        if run.imported:
            return run.stored_traces(*splits)
        taps = cached_taps(run.settings, run.model.layers)

        def plan() -> Iterator[Item]:
            have = {(trace.prompt, trace.response) for trace in run.stored("traces")}
            length = self._mean_length()
            for split in splits:
                forced = run.settings.forces(split) and bool(self.grading.behavior.grader_spec)
                for prompt in (*run.prompts(split), *run.twins(split)):
                    wanted = range(run.settings.responses_in(split))
                    if missing := [n for n in wanted if (prompt.id, n) not in have]:
                        yield Item((prompt, missing, forced), len(missing), length * len(missing))

        def save(rows: list[Sampled | Forced]) -> None:
            sampled = [row for row in rows if isinstance(row, Sampled)]
            if residuals := {trace.key: own for trace, own in sampled if own}:
                self.residuals.add(taps, residuals)
            if sampled:  # after their residuals: once the traces are there, the rows count as done
                self.grading.save("traces", [row.trace for row in sampled])
            if forced := [row for row in rows if isinstance(row, Forced)]:
                run.samples.add_forced(forced)

        self._fill("Sampling responses", "sample", plan, save, taps, graded=True)
        return run.stored_traces(*splits)

    def rollouts(
        self, traces: Sequence[Trace], cuts: Mapping[str, Sequence[int]], stage: str = "Resampling"
    ) -> None:
        """`cuts` has the steps to resample, by the trace's key."""
        run, distinct = self.run, {trace.key: trace for trace in traces if trace.key in cuts}

        def plan() -> Iterator[Item]:
            have, numbers = run.rollouts(), range(run.settings.rollouts)
            for key, trace in distinct.items():
                lacking = {
                    step: missing
                    for step in cuts[key]
                    if (missing := [n for n in numbers if n not in have.get((key, step), ())])
                }
                written = [0, *trace.ends]
                left = (len(own) * (written[-1] - written[step]) for step, own in lacking.items())
                if lacking:
                    arguments = run.all_prompts[trace.prompt], trace, lacking
                    yield Item(arguments, sum(map(len, lacking.values())), sum(left))

        self._fill(stage, "resample", plan, self._saving("rollouts"), graded=True)

    def forced(self, traces: Sequence[Trace]) -> None:
        """Their forced answers, where the behaviour's grade can be told from a word."""
        run, behavior = self.run, self.grading.behavior
        if run.imported or not behavior.grader_spec:
            return

        def plan() -> Iterator[Item]:
            have, scaffolded = self.undamaged(run.samples.forced), run.settings.format == "scaffold"
            for trace in traces:
                prompt = run.all_prompts[trace.prompt]
                if trace.key not in have and (scaffolded or forced_answer_for(behavior, prompt)):
                    yield Item((prompt, trace))

        self._fill(
            "Forcing answers", "force", plan, lambda rows: run.samples.add_forced(rows), graded=True
        )

    def steered(
        self,
        policies: Sequence["Policy"],
        split: str,
        responses: int,
        stage: str = "Steering",
    ) -> list[list[Trace]]:
        """Each policy's responses to a split, by the same seeds and grader."""
        # By prompt, so that the arms share its computation.
        pairs = [(policy, prompt) for prompt in self.run.prompts(split) for policy in policies]
        found = self.drawn(pairs, responses, stage)
        return [list(chain(*found[place :: len(policies)])) for place in range(len(policies))]

    def drawn(
        self, pairs: Sequence[tuple["Policy", Prompt]], responses: int, stage: str
    ) -> list[list[Trace]]:
        """Each policy's responses to the prompt that it is paired with, all in one batch."""
        from steering.policies import Unsteered

        run, policies = self.run, {id(policy): policy for policy, _ in pairs}
        if run.imported:
            raise ForelensError(
                "An imported run has no grader for new responses, so it cannot steer."
            )
        for policy in policies.values():
            policy.check(run.model.id)
        keys = {own: policy.key for own, policy in policies.items()}
        named = [(keys[id(policy)], policy, prompt) for policy, prompt in pairs]
        distinct = {(key, prompt.id): (key, policy, prompt) for key, policy, prompt in named}

        def stored() -> dict[tuple[str, str, int], Trace]:
            plain = Unsteered().key
            found = {(t.arm, t.prompt, t.response): t for t in run.stored("steered")}
            own = (trace for trace in run.stored("traces") if not trace.served)
            return found | {(plain, trace.prompt, trace.response): trace for trace in own}

        def plan() -> Iterator[Item]:
            have, length = stored(), self._mean_length()
            # A policy with hooks runs alone, so its prompts are kept together.
            ordered = sorted(distinct.values(), key=lambda one: one[0] if one[1].hooks else "")
            for key, policy, prompt in ordered:
                if missing := [n for n in range(responses) if (key, prompt.id, n) not in have]:
                    tokens = policy.tokens(length) * len(missing)
                    yield Item((key, policy, prompt, missing), len(missing), tokens)

        taps = sorted({tap for policy in policies.values() for tap in policy.taps})
        self._fill(stage, "steer", plan, self._saving("steered"), taps, graded=True)
        have = stored()
        return [[have[key, prompt.id, n] for n in range(responses)] for key, _, prompt in named]

    def activations(self, traces: Sequence[Trace], taps: Sequence[Tap]) -> None:
        """Puts the traces' activations at each sentence in `self.residuals`."""
        self._read("Reading activations", "read", self.residuals, traces, taps)

    def token_residuals(self, traces: Sequence[Trace], taps: Sequence[Tap]) -> "ActivationStore":
        """Its `ends` hold every token. `run.files.remove_tokens` frees the disk afterwards."""
        store = self.run.files.residuals(self.set_aside, tokens=True)
        self._read("Reading tokens for SAEs", "read_tokens", store, traces, taps)
        return store

    def _read(
        self,
        stage: str,
        job: str,
        store: "ActivationStore",
        traces: Sequence[Trace],
        taps: Sequence[Tap],
    ) -> None:
        check_layers((tap.layer for tap in taps), self.run.model.layers)
        distinct = {trace.key: trace for trace in traces}
        lacking = [tap for tap in taps if distinct.keys() - store.held(tap).keys()]

        def plan() -> Iterator[Item]:
            held = [store.held(tap) for tap in lacking]
            for key, trace in distinct.items():
                if any(key not in own for own in held):
                    arguments = self.run.all_prompts[trace.prompt], trace
                    yield Item(arguments, tokens=len(trace.response_ids))

        self._fill(stage, job, plan, lambda rows: store.add(lacking, dict(rows)), lacking)

    def _fill(
        self,
        stage: str,
        job: str,
        plan: Callable[[], Iterator[Item]],
        save: Callable[[list[Any]], None],
        taps: Sequence[Tap] = (),
        graded: bool = False,
    ) -> None:
        with self.session(), ExitStack() as stack:
            if next(plan(), None) is None:
                return
            assert self._session is not None
            self._session.enter_context(self.run.writing())
            if graded:
                self.grading.prepare()
                self.grading.catch_up()
                grader = self.grading.behavior.grader
                if not grader.waits:
                    stack.enter_context(grader.loaded())
            for _ in range(_ATTEMPTS):
                if items := list(plan()):
                    self._do(stage, job, items, save, taps)
            if next(plan(), None):
                raise ForelensError("Workers keep dying. What they finished is kept.")
            self.grading.catch_up()

    def _do(
        self,
        stage: str,
        job: str,
        items: list[Item],
        save: Callable[[list[Any]], None],
        taps: Sequence[Tap],
    ) -> None:
        workers = self.workers
        count = TokenCount(sum(item.rows for item in items), sum(item.tokens for item in items))
        most_rows = self.crew.hardware.part_rows // max(1, -(-len(taps) // _LAYERS_IN_A_ROW))
        saver = Saver(save, most_rows, count, self.progress, stage)
        try:
            workers.do(job, [item.arguments for item in items], taps, saver)
        finally:
            saver.flush()

    def _saving(self, kind: str) -> Callable[[list[Any]], None]:
        return lambda rows: self.grading.save(kind, rows)

    def _mean_length(self) -> float:
        """Of the responses, once there are enough to have outlasted the first batch."""
        lengths = [len(trace.response_ids) for trace in self.run.stored("traces")]
        settings = self.run.settings
        enough = min(2 * self.crew.hardware.batch_rows, settings.val * settings.responses)
        return fmean(lengths) if len(lengths) >= enough else 0
