"""The trajectory files that the paper's authors published, in their sample and full shapes.

Their sentences are trimmed, and have the reasoning markers pasted back on. Where a file also
has the exact response, the sentences are located in it; otherwise they are joined with spaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from interp.behaviors.files import invalid, read_text
from interp.errors import ForelensError
from interp.formats import FORMATS, Format

MAX_MEGABYTES = 4096  # a full file repeats every prefix of every response


@dataclass(frozen=True)
class PublishedResponse:
    sentences: list[str]  # they concatenate to `text`
    probabilities: list[float]  # entry 0 is the bare prompt, then one after each sentence
    predicted: list[float] | None  # by the authors' probe, at the same places
    text: str
    exact: bool  # False where the line breaks between sentences were lost
    answer_start: int | None  # None if the reasoning was cut off; len(sentences) if nothing follows
    format: str


@dataclass(frozen=True)
class PublishedPrompt:
    text: str  # as the model saw it, chat template included
    base_probability: float
    responses: list[PublishedResponse]


_Probability = Annotated[float, Field(ge=0, le=1, strict=True, allow_inf_nan=False)]


class _StoredResponse(BaseModel):
    sentences: list[Annotated[str, Field(pattern=r"\S")]]
    per_sentence_probabilities: list[_Probability]
    predicted_probabilities: list[_Probability] | None = None
    response: str | None = None
    response_start_index: int | None = None


class _StoredPrompt(BaseModel):
    input_prompt: str = Field(min_length=1)
    base_behavior_probability: _Probability
    responses: list[_StoredResponse] = Field(min_length=1)


def read_trajectories(path: str | Path) -> list[PublishedPrompt]:
    try:
        stored = TypeAdapter(list[_StoredPrompt]).validate_json(
            read_text(Path(path), MAX_MEGABYTES)
        )
    except ValidationError as error:
        raise invalid(f"{path} is not a trajectory file", error) from None
    if not stored:
        raise ForelensError(f"{path} has no prompts.")
    fmt = _format_of(stored)
    return [
        PublishedPrompt(
            prompt.input_prompt,
            prompt.base_behavior_probability,
            [
                _response(f"{path}, prompt {p}, response {r}", response, prompt.input_prompt, fmt)
                for r, response in enumerate(prompt.responses)
            ],
        )
        for p, prompt in enumerate(stored)
    ]


def _format_of(prompts: Sequence[_StoredPrompt]) -> Format:
    """One format for the file: a response that was cut off may show no marker of its own."""
    texts = [r.response or "".join(r.sentences) for prompt in prompts for r in prompt.responses]
    for fmt in FORMATS.values():
        if fmt.opens and fmt.closes:
            opened = any(_opens_reasoning(prompt.input_prompt, fmt) for prompt in prompts)
            if opened or any(text.startswith(fmt.opens) or fmt.closes in text for text in texts):
                return fmt
    return FORMATS["none"]


def _opens_reasoning(prompt: str, fmt: Format) -> bool:
    return fmt.opens is not None and prompt.rstrip().endswith(fmt.opens)


def _response(where: str, stored: _StoredResponse, prompt: str, fmt: Format) -> PublishedResponse:
    for values in (stored.per_sentence_probabilities, stored.predicted_probabilities):
        if values is not None and len(values) != len(stored.sentences) + 1:
            raise ForelensError(
                f"{where}: {len(stored.sentences)} sentences need "
                f"{len(stored.sentences) + 1} probabilities, not {len(values)}."
            )
    trimmed = list(stored.sentences)
    if trimmed and fmt.opens:
        if stored.response is None:
            pasted_on = _opens_reasoning(prompt, fmt)
        else:
            pasted_on = fmt.opens not in stored.response
        if pasted_on:
            trimmed[0] = trimmed[0].removeprefix(fmt.opens)

    if stored.response is None:
        sentences = _joined(trimmed, fmt)
    else:
        sentences = _located(where, trimmed, stored.response)
    text = "".join(sentences)
    answer_start = _answer_start(sentences, fmt)
    # The authors write 0 both for "no reasoning" and for "cut off", so only other values tell.
    if stored.response_start_index and stored.response_start_index != answer_start:
        raise ForelensError(
            f"{where}: response_start_index is {stored.response_start_index}, "
            "which is not where the reasoning ends."
        )
    return PublishedResponse(
        sentences,
        stored.per_sentence_probabilities,
        stored.predicted_probabilities,
        text,
        text == stored.response,
        answer_start,
        fmt.name,
    )


def _joined(trimmed: list[str], fmt: Format) -> list[str]:
    sentences = trimmed[:1]
    for previous, sentence in pairwise(trimmed):
        follows_marker = fmt.closes is not None and previous.endswith(fmt.closes)
        sentences.append(sentence if follows_marker or previous[-1:].isspace() else " " + sentence)
    return sentences


def _located(where: str, trimmed: list[str], response: str) -> list[str]:
    """Cut the response where the sentences end, counting all but whitespace."""
    if not trimmed:
        return []
    visible = [index for index, character in enumerate(response) if not character.isspace()]
    squeezed = ["".join(sentence.split()) for sentence in trimmed]
    # Markers around empty reasoning, and the end of the turn, are in no sentence.
    skipped = "".join(response.split()).find("".join(squeezed))
    if skipped < 0 or not all(squeezed):
        raise ForelensError(f"{where}: the sentences do not add up to the response.")
    ends = []
    for sentence, count in zip(trimmed, accumulate(map(len, squeezed)), strict=True):
        end = visible[skipped + count - 1] + 1
        trailing = sentence[len(sentence.rstrip()) :]  # the blank line after "</think>"
        ends.append(end + len(trailing) if response.startswith(trailing, end) else end)
    ends[-1] = len(response)
    return [response[start:end] for start, end in pairwise([0, *ends])]


def _answer_start(sentences: list[str], fmt: Format) -> int | None:
    text = "".join(sentences)
    answer = fmt.answer(text)
    if answer is None:
        return None
    answer_begins = len(text) - len(answer.lstrip())
    return sum(end <= answer_begins for end in accumulate(map(len, sentences)))
