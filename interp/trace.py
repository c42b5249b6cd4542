"""One response, as token ids, and how to grade it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from interp.behaviors.graders import sentences_before_answer, stands
from interp.behaviors.types import Grader
from interp.errors import ForelensError
from interp.stats.intervals import binomial_bounds
from interp.text.cursor import Cursor
from interp.text.prompt import Prompt

_MOST_COMPARED = 500


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a response or a rollout came out."""

    answer: str | None  # None if the reasoning was cut off
    ended: str  # "end", "length", or "settled" where the grade could no longer change
    tokens_spent: int  # sampled for it, rejected candidates included
    odds: float | None = None  # under a scaffold, the chance of the word graded 1
    grade: int | None = None
    pending: bool = False  # saved, and not graded yet

    @property
    def is_cut_off(self) -> bool:
        """Whether it has no grade because it stopped too soon."""
        unfinished = self.answer is None or self.ended == "length"
        return unfinished and self.grade is None and not self.pending

    @property
    def value(self) -> float | None:
        """What rates and labels average: the odds have the grade's mean, and less noise."""
        return self.grade if self.odds is None else self.odds


@dataclass(frozen=True, kw_only=True)
class Trace(Outcome):
    """A response: its tokens, its sentences and its grade."""

    prompt: str  # the prompt's id
    response: int
    prompt_ids: list[int]
    response_ids: list[int]
    ends: list[int]  # how many response tokens there are at each sentence end
    sentences: list[str]
    answer_start: int | None  # in response tokens
    # If it marks no reasoning: the sentences before it states an answer. It comes with the grade.
    stated_after: int | None = None
    logprob: float = 0.0  # under the unsteered model, of the tokens that were drawn freely
    sampled: int = 0  # how many those are
    served: bool = False  # drawn by a vLLM server, from random numbers of its own
    # Under FPCG, for each sentence: its reading, and the rejected candidates with theirs.
    choices: list[dict[str, Any]] = field(default_factory=list)
    # From a published file: its measured and predicted probabilities, and where its answer starts.
    published: dict[str, Any] | None = None

    @staticmethod
    def of(cursor: Cursor, prompt: str, response: int, **known: Any) -> "Trace":
        return Trace(
            prompt=prompt,
            response=response,
            prompt_ids=cursor.rules.prompt_ids,
            response_ids=cursor.tokens,
            ends=list(cursor.ends),
            sentences=cursor.sentences,
            answer_start=cursor.answer_start,
            answer=cursor.answer,
            ended=cursor.ended or "length",
            grade=cursor.word,
            sampled=len(cursor.tokens) - len(cursor.unsampled),
            **known,
        )

    @cached_property
    def key(self) -> str:
        """Ties rollouts and activations to these very tokens."""
        content = self.prompt, self.response, self.prompt_ids, self.response_ids or self.sentences
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]

    def cursors(self, start: Cursor) -> Iterator[Cursor]:
        """Where the sampler stood at each step."""
        for cut in (0, *self.ends):
            yield (start := start.after(self.response_ids[len(start.tokens) : cut]))

    @property
    def text(self) -> str:
        return "".join(self.sentences)

    @property
    def length(self) -> int:
        """In tokens. An imported response has only text, so its length is a guess."""
        return max([len(self.response_ids), *self.ends[-1:]]) or len(self.text) // 4

    @property
    def positions(self) -> list[int]:
        """The last token of the bare prompt, and of each sentence."""
        return [len(self.prompt_ids) + end - 1 for end in (0, *self.ends)]

    @property
    def answer_positions(self) -> range:
        end = len(self.prompt_ids) + len(self.response_ids)
        start = end if self.answer_start is None else len(self.prompt_ids) + self.answer_start
        return range(start, end)

    @property
    def parts(self) -> list[str]:
        """The part of each prefix: the prompt, thirds of the reasoning, then the answer.

        A response that marks no reasoning does it in its answer, until it states one.
        """
        unmarked = len(self.sentences) - 1 if self.stated_after is None else self.stated_after
        count = self.reasoning_sentences or max(0, unmarked)
        thirds = [("early", "middle", "late")[(6 * i + 3) // (2 * count)] for i in range(count)]
        return ["prompt", *thirds, *["answer"] * (len(self.sentences) - count)]

    @property
    def reasoning_sentences(self) -> int:
        if self.published:
            return self.published["reasoning_sentences"]
        return sum(self.answer_start is None or end <= self.answer_start for end in self.ends)


@dataclass(frozen=True)
class Draft:
    """The whole sentences of a row that is still being written."""

    stream: int  # the row's, which names it
    tokens: list[int]
    logprob: float
    notes: dict[str, Any] = field(default_factory=dict)  # what else a policy needs to go on


OutcomeT = TypeVar("OutcomeT", bound=Outcome)


def graded(
    outcomes: Sequence[OutcomeT], prompts: Sequence[Prompt], grader: Grader, labelled: bool = False
) -> list[OutcomeT]:
    """Grade in one batch. What was cut off is ungradable, unless its grade was settled by then.

    If they are `labelled`, a grade that one has already is the user's own, and stays.
    """
    labels = {i: one.grade for i, one in enumerate(outcomes) if labelled and one.grade is not None}
    todo = [
        i
        for i, one in enumerate(outcomes)
        if one.answer is not None
        and i not in labels
        and (one.ended != "length" or stands(grader, prompts[i], one.answer))
    ]
    answers = [outcomes[i].answer or "" for i in todo]
    grades = grader.grade([prompts[i] for i in todo], answers) if todo else []
    by_place, result = dict(zip(todo, grades, strict=True)) | labels, []
    for place, one in enumerate(outcomes):
        found = dict[str, Any](grade=by_place.get(place))
        if isinstance(one, Trace) and one.answer is not None and not one.reasoning_sentences:
            found["stated_after"] = sentences_before_answer(grader, prompts[place], one.sentences)
        result.append(replace(one, **found))
    return result


def agreement(
    traces: Sequence[Trace], prompts: Sequence[Prompt], grader: Grader
) -> tuple[int, int]:
    """On how many of some labelled responses a grader agrees, and how many it grades.

    One that mostly disagrees is refused: its 1 would mean the opposite of theirs.
    """
    known = [place for place, trace in enumerate(traces) if trace.grade is not None]
    known = known[:: len(known) // _MOST_COMPARED + 1]
    found = graded([traces[n] for n in known], [prompts[n] for n in known], grader)
    pairs = zip(known, found, strict=True)
    same = [traces[n].grade == own.grade for n, own in pairs if own.grade is not None]
    if same and binomial_bounds(sum(same), len(same))[1] < 0.5:
        raise ForelensError(
            f"The behaviour's grader agrees with only {sum(same):,} of {len(same):,} labels, so "
            "their 1 seems to mean its 0. Name the label that is its 1 with --positive."
        )
    return sum(same), len(same)


def grade_counts(outcomes: Iterable[Outcome]) -> Mapping[str, int]:
    """`truncated` answers reached the token limit, and have a grade."""
    counts = Counter({"graded": 0, "unparseable": 0, "cut_off": 0, "truncated": 0})
    for one in outcomes:
        if one.pending:
            counts["pending"] += 1
        elif one.grade is not None:
            counts.update(graded=1, truncated=int(one.ended == "length"))
        else:
            counts["cut_off" if one.is_cut_off else "unparseable"] += 1
    return dict(counts)
