"""The trajectory files that the paper's authors published, in their sample and full shapes.

Their sentences are trimmed, and have the reasoning markers pasted back on. Where a file also
has the exact response, the sentences are located in it; otherwise they are joined with spaces.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from analyses.run.importers.json_files import streamed
from analyses.run.importers.source import Probability, Source, UnusableError, locate, text_trace
from interp.behaviors import BUILTIN
from interp.behaviors.files import invalid
from interp.errors import ForelensError, unknown
from interp.store.digests import digest
from interp.text.formats import FORMATS, MARKED_FORMATS, Format
from interp.text.prompt import Prompt
from interp.text.replies import format_of
from interp.trace import Trace


class _Response(BaseModel):
    sentences: list[Annotated[str, Field(pattern=r"\S")]]
    per_sentence_probabilities: list[Probability]  # entry 0 is the bare prompt's
    predicted_probabilities: list[Probability] | None = None  # by the authors' probe
    response: str | None = None
    response_start_index: int | None = None


class _Prompt(BaseModel):
    input_prompt: str = Field(min_length=1)  # as the model saw it, chat template included
    responses: list[Any]


_Stored = list[tuple[str, list[_Response]]]


def read(path: Path, behavior: str | None = None) -> Source:
    if behavior is not None and behavior not in BUILTIN:
        raise unknown("behaviour", behavior, BUILTIN)
    skipped: Counter[str] = Counter()
    stored = _stored(path, skipped)
    if behavior is None:
        raise ForelensError(
            f"{path} does not say what it measures. Give --behavior: {', '.join(BUILTIN)}."
        )
    format, prompts, traces = _format_of(stored), [], []
    for place, (text, responses) in enumerate(stored):
        prompt = Prompt(digest([place, text]), text, group=digest(sorted(text.split())))
        own: list[Trace] = []
        for response in responses:
            try:
                own.append(_trace(prompt, len(own), response, format))
            except UnusableError as cause:
                skipped[str(cause)] += 1
        prompts += [prompt] if own else []
        traces += own
    every = [response for _, responses in stored for response in responses]
    return Source(
        prompts=prompts,
        traces=traces,
        behavior=behavior,
        meaning=BUILTIN[behavior].meaning,
        format=format.name,
        rollouts=_rollouts_behind(every),
        templated=True,
        exact=all(response.response is not None for response in every),
        skipped=skipped,
    )


def _stored(path: Path, skipped: Counter[str]) -> _Stored:
    """A full file repeats every prefix of every response, which is dropped prompt by prompt."""
    stored: _Stored = []
    with streamed(path) as stream:
        if stream.peek() != "[":
            raise ForelensError(f"{path} is neither a trajectory file nor an Inspect log.")
        for number, item in enumerate(stream.items(), 1):
            try:
                prompt = _Prompt.model_validate(item)
            except ValidationError as error:
                raise invalid(f"{path} is not a trajectory file: item {number}", error) from None
            stored.append((prompt.input_prompt, []))
            for response in prompt.responses:
                try:
                    stored[-1][1].append(_Response.model_validate(response))
                except ValidationError as error:
                    fault = error.errors()[0]
                    skipped[f"{(*fault['loc'], 'response')[0]}: {fault['msg']}"] += 1
    return stored


def _format_of(stored: _Stored) -> Format:
    """The one that most responses show: one that was cut off may show none, or an odd marker."""
    votes: Counter[Format] = Counter()
    for prompt, responses in stored:
        opened = next((row for row in MARKED_FORMATS if row.opened_by(prompt)), None)
        for response in responses:
            text = response.response or "".join(response.sentences)
            votes[opened or format_of(text) or FORMATS["none"]] += 1
    plain = votes.pop(FORMATS["none"], 0)
    marked, count = max(votes.items(), key=lambda vote: vote[1], default=(FORMATS["none"], 0))
    return marked if count * 10 >= plain else FORMATS["none"]


def _trace(prompt: Prompt, number: int, stored: _Response, format: Format) -> Trace:
    measured, predicted = stored.per_sentence_probabilities, stored.predicted_probabilities
    if {len(measured), len(predicted or measured)} != {len(stored.sentences) + 1}:
        raise UnusableError("it needs one more probability than it has sentences")
    sentences = _sentences(prompt, stored, format)
    text = "".join(sentences)
    answer, start = format.answer(text), None
    if answer is not None:
        answer_begins = len(text) - len(answer.lstrip())
        start = sum(end <= answer_begins for end in accumulate(map(len, sentences)))
    # The authors write 0 both for "no reasoning" and for "cut off", so only other values tell.
    if stored.response_start_index and stored.response_start_index != start:
        raise UnusableError("response_start_index is not where the reasoning ends")
    return text_trace(
        prompt,
        number,
        sentences,
        reasoning_sentences=len(sentences) if start is None else start,
        answer=answer,
        # The file keeps no grade, but the probability after the last sentence is one.
        grade=int(measured[-1] > 0.5),
        measured=measured,
        predicted=predicted or None,
    )


def _sentences(prompt: Prompt, stored: _Response, format: Format) -> list[str]:
    trimmed, exact = list(stored.sentences), stored.response
    if not trimmed:
        return []
    if format.opens and (
        format.opened_by(prompt.text) if exact is None else format.opens not in exact
    ):
        trimmed[0] = trimmed[0].removeprefix(format.opens)
    if exact is not None:
        *sentences, last, rest = locate(trimmed, exact)
        return [*sentences, last + rest]
    sentences = trimmed[:1]
    for previous, sentence in pairwise(trimmed):
        follows_marker = format.closes is not None and previous.endswith(format.closes)
        sentences.append(sentence if follows_marker or previous[-1:].isspace() else " " + sentence)
    return sentences


def _rollouts_behind(responses: Sequence[_Response]) -> int:
    """The authors drew 10 or 30."""
    measured = np.array([p for one in responses for p in one.per_sentence_probabilities[1:]])
    between = measured[(measured > 0) & (measured < 1)]
    tenths = np.isclose(between * 10, np.round(between * 10), atol=1e-3)
    return 30 if len(between) and tenths.mean() < 0.5 else 10
