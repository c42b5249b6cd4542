"""What an importer makes of a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Annotated

from pydantic import Field

from interp.text.prompt import Prompt
from interp.text.replies import Reply
from interp.text.sentences import split_sentences
from interp.trace import Trace

Probability = Annotated[float, Field(ge=0, le=1, strict=True, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class Source:
    prompts: Sequence[Prompt]
    traces: Sequence[Trace]
    behavior: str
    meaning: str  # of the grade 1
    format: str
    rollouts: int | None  # behind each measured probability; None if there are only outcomes
    templated: bool  # the prompts' texts are what the model saw, chat template included
    exact: bool = True  # False where the line breaks between sentences were lost
    picked: bool = False  # for their grades, so that their rate is not the model's
    skipped: Mapping[str, int] = field(default_factory=dict)  # responses, by cause
    redacted: int = 0  # responses whose reasoning the provider withheld


class UnusableError(Exception):
    """One response cannot be imported. The message is the cause under which it is counted."""


def text_trace(
    prompt: Prompt,
    number: int,
    sentences: list[str],
    *,
    reasoning_sentences: int,
    answer: str | None,
    grade: int | None,
    truncated: bool = False,
    measured: Sequence[float | None] | None = None,
    predicted: Sequence[float] | None = None,
) -> Trace:
    """A response that has no token ids yet. The probabilities begin with the bare prompt's."""
    return Trace(
        prompt=prompt.id,
        response=number,
        prompt_ids=[],
        response_ids=[],
        ends=[],
        sentences=sentences,
        answer_start=None,
        answer=answer,
        ended="length" if answer is None or truncated else "end",
        tokens_spent=0,
        grade=None if answer is None or truncated else grade,
        published={
            "measured": measured,
            "predicted": predicted,
            "reasoning_sentences": reasoning_sentences,
        },
    )


def reply_trace(
    prompt: Prompt, number: int, reply: Reply, written: Reply, grade: int | None, is_cut_off: bool
) -> Trace:
    """`reply` has its reasoning apart. It is cut into sentences until a model reads `written`."""
    thought, said = (reply.reasoning or "").strip(), reply.text.strip()
    reasoning, answer = split_sentences(thought), split_sentences(said)
    if reasoning and answer:
        answer[0] = "\n\n" + answer[0]
    trace = text_trace(
        prompt,
        number,
        reasoning + answer,
        reasoning_sentences=len(reasoning),
        answer=said or None,
        grade=grade,
        truncated=is_cut_off,
    )
    kept = written if written.apart() == reply else reply  # unless only the importer could part it
    stored = [kept.text, kept.reasoning, *[list(written.earlier)] * any(written.earlier)]
    return replace(trace, published=(trace.published or {}) | {"reply": stored})


def locate(trimmed: Sequence[str], text: str) -> list[str]:
    """Cut `text` where each of its trimmed sentences ends. One more piece holds the rest."""
    visible = [index for index, character in enumerate(text) if not character.isspace()]
    squeezed = ["".join(sentence.split()) for sentence in trimmed]
    # Markers around empty reasoning, and the end of the turn, are in no sentence.
    skipped = "".join(text.split()).find("".join(squeezed))
    if skipped < 0 or not all(squeezed):
        raise UnusableError("the sentences do not add up to the response")
    ends = []
    for sentence, count in zip(trimmed, accumulate(map(len, squeezed)), strict=True):
        end = visible[skipped + count - 1] + 1
        trailing = sentence[len(sentence.rstrip()) :]  # the blank line after "</think>"
        ends.append(end + len(trailing) if text.startswith(trailing, end) else end)
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)])]
