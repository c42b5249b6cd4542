"""How much a stored response reasoned, and whether it stopped by itself."""

from dataclasses import dataclass
from typing import Protocol

from interp.text.formats import TIME_IS_UP, get_format
from interp.text.sentences import has_words


class Response(Protocol):
    """What is needed of a `Trace`."""

    @property
    def response_ids(self) -> list[int]: ...
    @property
    def sentences(self) -> list[str]: ...
    @property
    def answer_start(self) -> int | None: ...
    @property
    def reasoning_sentences(self) -> int: ...


@dataclass(frozen=True)
class Reasoning:
    tokens: int | None  # with its markers; None for an imported response, which is only text
    empty: bool  # the model skipped it, or wrote nothing between the markers
    forced: bool  # the reasoning budget closed it


def reasoning_of(trace: Response, format: str) -> Reasoning | None:
    """None under the format `none`, which marks no reasoning."""
    if format == "none":
        return None
    text = "".join(trace.sentences[: trace.reasoning_sentences])
    tokens = len(trace.response_ids) if trace.answer_start is None else trace.answer_start
    return Reasoning(
        tokens=tokens if trace.response_ids else None,
        empty=not has_words(get_format(format).without_markers(text)),
        forced=TIME_IS_UP in text,
    )
