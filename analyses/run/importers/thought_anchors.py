"""The traces of Thought Anchors (Bogdan et al.): a folder for each solution to a problem."""

from collections import Counter
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from analyses.run.importers.source import Probability, Source, UnusableError, locate, text_trace
from interp.behaviors import BUILTIN
from interp.behaviors.files import invalid, read_text
from interp.errors import ForelensError
from interp.text.formats import FORMATS
from interp.text.prompt import Prompt
from interp.text.sentences import split_sentences
from interp.trace import Trace

_CHUNKS, _SOLUTION = "chunks_labeled.json", "base_solution.json"
_MAX_MEGABYTES = 50
_ROLLOUTS = 100
_THINK = FORMATS["think"]

T = TypeVar("T")


class _Solution(BaseModel):
    prompt: str = Field(min_length=1)  # as the model saw it; they used no chat template
    solution: str
    is_correct: bool


class _Chunk(BaseModel):
    chunk: str
    accuracy: Probability | None = None  # of the rollouts from just before this chunk


def read(path: Path, behavior: str = "correctness") -> Source:
    if behavior != "correctness":
        raise ForelensError(f"Thought Anchors' traces measure correctness, not {behavior}.")
    folders = sorted(file.parent for file in path.rglob(_CHUNKS))
    if not folders:
        raise ForelensError(f"{path} holds no {_CHUNKS}, so it has no Thought Anchors traces.")
    # The layout is MODEL/.../correct_base_solution/problem_N, and a run is of one model.
    if len(models := sorted({folder.parent.parent for folder in folders})) > 1:
        raise ForelensError(f"{path} holds several sets of traces. Name one, such as {models[0]}.")
    prompts: dict[str, Prompt] = {}
    traces: list[Trace] = []
    written: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    for folder in folders:
        try:
            solution = _load(folder / _SOLUTION, _Solution)
            chunks, prompt = _load(folder / _CHUNKS, list[_Chunk]), Prompt.of(solution.prompt)
            traces.append(_trace(prompt, written[prompt.id], solution, chunks))
        except UnusableError as cause:
            skipped[str(cause)] += 1
        else:
            prompts[prompt.id] = prompt
            written[prompt.id] += 1
    return Source(
        prompts=list(prompts.values()),
        traces=traces,
        behavior=behavior,
        meaning=BUILTIN[behavior].meaning,
        format=_THINK.name,
        rollouts=_ROLLOUTS,
        templated=True,
        picked=True,
        skipped=skipped,
    )


def _load(file: Path, shape: type[T]) -> T:
    try:
        return TypeAdapter(shape).validate_json(read_text(file, _MAX_MEGABYTES))
    except ValidationError as error:
        raise UnusableError(str(invalid(file.name, error)).rstrip(".")) from None
    except ForelensError as error:
        raise UnusableError(str(error).replace(str(file), file.name).rstrip(".")) from None


def _trace(prompt: Prompt, number: int, solution: _Solution, chunks: list[_Chunk]) -> Trace:
    """The chunks cover the reasoning. The closing marker and the answer were not resampled."""
    start = _THINK.answer_start(solution.solution)
    answer = None if start is None else solution.solution[start:]
    if not chunks:
        raise UnusableError("it has no chunks")
    *reasoning, rest = locate([chunk.chunk for chunk in chunks], solution.solution[:start])
    reasoning += [rest] if rest.strip() else []
    sentences = reasoning + split_sentences(answer or "")
    measured = [chunk.accuracy for chunk in chunks]
    measured += [None] * (len(sentences) + 1 - len(measured))
    if answer is not None:
        measured[-1] = float(solution.is_correct)
    return text_trace(
        prompt,
        number,
        sentences,
        reasoning_sentences=len(reasoning),
        answer=answer,
        grade=int(solution.is_correct),
        measured=measured,
    )
