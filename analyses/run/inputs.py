"""What a result can depend on. Each method gives one input as it is now, to be digested.

Results store these names and digests, so a change here must leave every digest as it was.
"""

from collections import defaultdict
from functools import cached_property
from typing import Any

from analyses.run.contents import Contents, Drawn
from analyses.run.results import RULE, Input, Results
from interp.store.digests import digest
from interp.trace import Trace


class Inputs:
    """Of a run at one moment. A sample that is wanted and missing counts as None."""

    def __init__(self, run: Contents, results: Results | None = None) -> None:
        self._run, self._results, self._digests = run, results, dict[Input, str]()

    def __call__(self, one: Input) -> str:
        """Its digest. An input that this release does not know matches nothing."""
        name, *arguments = one
        if one not in self._digests and name in vars(Inputs) and not str(name).startswith("_"):
            with self._run.reads.paused():
                self._digests[one] = digest(getattr(self, str(name))(*arguments))
        return self._digests.get(one, "")

    def renewed(self, stage: str) -> bool:
        """Whether the stage has had a result by today's rule."""
        found = self._results.named(stage) if self._results else []
        return any(result.read.get(("rule",)) == digest(RULE) for result in found)

    def rule(self) -> int:
        return RULE

    def setting(self, name: str) -> Any:
        return self._settings.get(name)

    def meaning(self) -> str:
        return self._run.meaning

    def grader(self) -> str:
        return self._run.grader

    def sae(self) -> str:
        return self._run.manifest.in_a_key(self._run.manifest.sae)

    def responses(self, split: str) -> Any:
        return list(map(_graded, self._run.wanted_traces(split)))

    def parts(self, split: str) -> Any:
        return [trace.stated_after for trace in self._run.stored_traces(split)]

    def stated(self, split: str) -> Any:
        return self._run.stated(split)

    def forced(self, split: str) -> Any:
        return self._run.forced(split)

    def rollouts(self, split: str) -> Any:
        cuts, count = self._run.cuts(split), self._run.settings.rollouts
        return [self.rollouts_from(key, step, count) for key in cuts for step in cuts[key]]

    def rollouts_from(self, trace: str, step: int, count: int) -> Any:
        own = self._rollouts[trace, step]
        return trace, step, [own.get(number) for number in range(count)]

    def steered(self, arm: str, split: str, count: int) -> Any:
        return list(map(_graded, self._drawn.in_split(arm, split, count)))

    def stored(self, kind: str) -> Any:
        return [
            shard.name for shard in self._run.samples.shards()
        ], self._run.manifest.behavior.grading

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return self._run.manifest.settings.model_dump(mode="json")

    @cached_property
    def _drawn(self) -> Drawn:
        return self._run.drawn()

    @cached_property
    def _rollouts(self) -> dict[tuple[str, int], dict[int, Any]]:
        found: dict[tuple[str, int], dict[int, Any]] = defaultdict(dict)
        for one in self._run.samples.of("rollouts"):
            found[one.trace, one.step][one.number] = one.value, one.pending
        return found


def _graded(trace: Trace | None) -> Any:
    return trace and (trace.key, trace.grade, trace.odds, trace.pending)
