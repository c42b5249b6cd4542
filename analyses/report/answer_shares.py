"""Which answers are given, and how the mass moves among them, where there are more than two."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import TypedDict

from analyses.report.findings import Row, percent
from analyses.run.run import Run
from interp.behaviors import Grader, answers_read, grader_from_spec
from interp.behaviors.graders.picks import YES_OR_NO
from interp.prefixes import Rollouts
from interp.trace import Outcome, Trace

_MOST_NAMED = 5
_READ_ANSWERS = ("choice", "correctness", "hint")  # kinds of grader


class AnswerShare(TypedDict):
    answer: str | None  # None stands for all the rarer ones
    grade: int | None
    shares: list[float | None]  # of the graded rollouts, at each step that has some


class AnswerReader:
    def __init__(self, run: Run) -> None:
        self._run, self._spec = run, run.manifest.behavior.grader or {}
        self._read: dict[tuple[str, str | None], str | None] = {}

    def has_many_answers(self, trace: Trace) -> bool:
        """With two answers the shares would only repeat the measured chance."""
        kind = self._spec.get("kind")
        if self._run.settings.format == "scaffold" or kind not in _READ_ANSWERS:
            return False
        if options := self._run.all_prompts[trace.prompt].fields.get("options"):
            return len(options) > 2 and options != YES_OR_NO
        return kind == "correctness"

    def stated(self, trace: Trace) -> str | None:
        return self._answer(trace.prompt, trace)

    def by_prompt(self, traces: Iterable[Trace]) -> list[Row]:
        """A row for each answer that a prompt's graded responses give, the commonest first."""
        tallies: dict[str, Counter[tuple[str | None, int]]] = defaultdict(Counter)
        for trace in filter(self.has_many_answers, traces):
            if trace.grade is not None:
                tallies[trace.prompt][self.stated(trace), trace.grade] += 1
        return [
            {"prompt": prompt, "answer": answer, "grade": grade}
            | {"responses": count, "share": count / tally.total()}
            for prompt, tally in tallies.items()
            for (answer, grade), count in tally.most_common()
        ]

    def by_step(self, traces: Iterable[Trace], counts: Iterable[int]) -> list[Row]:
        """`shares` as a long table. `counts` has the graded rollouts of every prefix, in order."""
        rows, known = [], map(bool, counts)
        for trace in traces:
            measured = list(islice(known, len(trace.parts)))
            where = {"prompt": trace.prompt, "response": trace.response}
            for one in self.shares(trace, measured) if self.has_many_answers(trace) else ():
                answer = {"answer": one["answer"], "grade": one["grade"]}
                steps = ((step, p) for step, p in enumerate(one["shares"]) if p is not None)
                rows += [where | {"step": step, **answer, "share": p} for step, p in steps]
        return rows

    def shares(self, trace: Trace, measured: Sequence[bool]) -> list[AnswerShare]:
        """Answers graded 1 come first. Empty unless some sentence has rollouts."""
        if not any(
            known and (trace.key, step) in self._rollouts
            for step, known in enumerate(measured)
            if step
        ):
            return []
        tallies = [
            self._tally(trace, step) if known else Counter() for step, known in enumerate(measured)
        ]
        mass: Counter[tuple[str | None, int | None]] = Counter()
        for tally in tallies:
            mass.update({key: count / tally.total() for key, count in tally.items()})
        common = [key for key, _ in mass.most_common() if key[0] is not None]
        named = sorted(common, key=lambda key: key[1] != 1)[:_MOST_NAMED]
        groups = {key: [key] for key in named}
        if rest := [key for key in mass if key not in groups]:
            groups[None, None] = rest
        return [
            AnswerShare(
                answer=answer,
                grade=grade,
                shares=[
                    round(sum(tally[key] for key in keys) / tally.total(), 3) if tally else None
                    for tally in tallies
                ],
            )
            for (answer, grade), keys in groups.items()
        ]

    def _tally(self, trace: Trace, step: int) -> Counter[tuple[str | None, int | None]]:
        key = trace.key if step else self._first_traces[trace.prompt]
        whole = step == len(trace.sentences)
        outcomes = [trace] if whole else self._rollouts.get((key, step), {}).values()
        return Counter(
            (self._answer(trace.prompt, one), one.grade)
            for one in outcomes
            if one.grade is not None
        )

    def _answer(self, prompt: str, outcome: Outcome) -> str | None:
        if (key := (prompt, outcome.answer)) not in self._read:
            asked = self._run.all_prompts[prompt]
            [self._read[key]] = answers_read(self._grader, [asked], [outcome.answer])
        return self._read[key]

    @cached_property
    def _grader(self) -> Grader:
        return grader_from_spec(self._spec)

    @cached_property
    def _rollouts(self) -> Rollouts:
        return self._run.rollouts()

    @cached_property
    def _first_traces(self) -> dict[str, str]:
        """A prompt's responses share the first one's rollouts from the bare prompt."""
        traces = sorted(self._run.stored("traces"), key=lambda trace: -trace.response)
        return {trace.prompt: trace.key for trace in traces}


def about_answers(rows: Sequence[Row]) -> str:
    """Of the rows of `by_prompt`."""
    commonest = {row["prompt"]: row["share"] for row in reversed(rows)}
    return (
        f"{len(rows) / len(commonest):.1f} different ones to a prompt; the commonest has "
        f"{percent(fmean(commonest.values()))}% of its responses"
    )
