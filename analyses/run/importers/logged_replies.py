"""Which of a log's replies hold reasoning, and which were cut off, where the log does not say."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from interp.text.formats import MARKED_FORMATS, Format
from interp.text.replies import Reply, format_of

_AT_THE_LIMIT = ("max_tokens", "model_length")
_TEMPLATE_OPENS = re.compile(r"(?i)deepseek-r1|\bqwq\b|qwen3.*-thinking")
# What is left of gpt-oss's markers once special tokens are stripped.
_STRIPPED_HARMONY = Format("harmony", "analysis", "assistantfinal")
_FEWEST_BYTES_IN_A_TOKEN = 2


@dataclass(frozen=True)
class LoggedReply:
    reply: Reply
    stop_reason: str
    output_tokens: int


def whole_replies(
    logged: Sequence[LoggedReply], named: Format | None, model: str, limit: int | None
) -> Iterator[tuple[Reply, bool]]:
    """Each with its reasoning apart, and whether it was cut off."""
    formats = [named] if named else list(MARKED_FORMATS)
    texts = [one.reply.text for one in logged if one.reply.reasoning is None]
    if "gpt-oss" in model or any("assistantfinal" in text for text in texts):
        formats.append(_STRIPPED_HARMONY)
    # Where the template opens the reasoning, a reply with no marker never left it.
    marked = ((text, format_of(text, formats)) for text in texts)
    closings = sum(bool(own and not (own.opens and own.opens in text)) for text, own in marked)
    always_reasons = _TEMPLATE_OPENS.search(model) and not (named and not named.closes)

    replies = [one.reply.apart(formats) for one in logged]
    reasons = any(reply.reasoning for reply in replies) or bool(named and named.closes)
    pairs = list(zip(logged, replies, strict=True))
    # One stray marker does not outweigh the replies that ended by themselves without any.
    only_closed = closings > sum(x.stop_reason == "stop" and y.reasoning is None for x, y in pairs)
    for one, reply in pairs:
        is_unmarked = reply.reasoning is None
        is_cut_off = one.stop_reason in _AT_THE_LIMIT
        if one.stop_reason == "unknown" and limit and one.output_tokens >= limit:
            # Inspect's `hf/` provider has given every reply of a batch the length of its longest.
            size = len(f"{reply.reasoning or ''}{reply.text}".encode())
            is_cut_off = size >= _FEWEST_BYTES_IN_A_TOKEN * limit or (is_unmarked and reasons)
        # A provider may hide the reasoning of a reply that ended by itself.
        may_be_inside = always_reasons and (one.stop_reason != "stop" or model.startswith("hf/"))
        if is_unmarked and (only_closed or may_be_inside or (is_cut_off and reasons)):
            reply, is_cut_off = Reply("", reply.text), True
        yield reply, is_cut_off
