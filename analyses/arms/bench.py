"""Policies beside the unsteered model, on the same prompts, seeds and grader."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from analyses.arms.comparison import Entry, Measured, arm_row
from analyses.run.records import UNSTEERED
from analyses.work import planning
from analyses.work.jobs import Job
from analyses.work.work import Work
from interp.text.prompt import Prompt
from interp.trace import Trace
from steering import Policy, Unsteered

T = TypeVar("T")


class Bench:
    """It gives None for what has not been drawn and graded yet, and notes that as `lacking`."""

    def __init__(self, work: Work) -> None:
        self.work, self.run = work, work.run
        self.in_use: dict[tuple[str, str, int], list[Trace]] = {}  # by arm, split and count
        self._measured: dict[tuple[str, str, str, int], Measured] = {}
        self._look()

    def draw(self, stage: str, ask: Callable[[], T]) -> T:
        """What `ask` gives once nothing is lacking. All that is ready goes into one batch."""

        def plan() -> list[Job]:
            self._look()
            answers.append(ask())
            # Other work waits for validation. A prompt's arms go together, to share its tokens.
            return sorted(self.lacking, key=lambda job: order.get(job.prompt.id, 0))

        prompts = self.run.prompts("val") + self.run.prompts("test")
        order, answers = {prompt.id: place for place, prompt in enumerate(prompts)}, list[T]()
        self.work.fill(stage, plan)
        return answers[-1]

    def entry(self, policy: Policy, method: str | None = None) -> Entry:
        method = method or policy.describe()["method"]
        return Entry(method, policy, planning.arm_of(self.run, policy))

    def to(self, prompt: Prompt, entry: Entry, count: int) -> list[Trace] | None:
        return self._whole(self._drawn.to(prompt, entry.arm, count), entry, [prompt], count)

    def traces(self, entry: Entry, split: str, count: int) -> list[Trace] | None:
        found = self._drawn.in_split(entry.arm, split, count)
        if traces := self._whole(found, entry, self.run.prompts(split), count, split):
            return self.in_use.setdefault((entry.arm, split, count), traces)
        return None

    def measure(self, entry: Entry, split: str, count: int) -> Measured | None:
        unsteered = self.traces(Entry("unsteered", Unsteered(), UNSTEERED), split, count)
        if not ((traces := self.traces(entry, split, count)) and unsteered):
            return None
        if (key := (entry.method, entry.arm, split, count)) not in self._measured:
            run = self.run
            row = arm_row(entry.label, traces, unsteered, run.all_prompts, run.settings.format)
            self._measured[key] = Measured(entry.policy, traces, row)
        return self._measured[key]

    def _look(self) -> None:
        with self.work.session():
            self._drawn, self.lacking = self.work.undamaged(self.run.drawn), list[Job]()

    def _whole(
        self,
        found: list[Trace | None],
        entry: Entry,
        prompts: Sequence[Prompt],
        count: int,
        split: str | None = None,
    ) -> list[Trace] | None:
        if len(traces := [one for one in found if one and not one.pending]) == len(found):
            return traces
        known = self.run, self.work.grading.behavior, self._drawn
        self.lacking += planning.steered(*known, entry.policy, entry.arm, prompts, count, split)
        return None
