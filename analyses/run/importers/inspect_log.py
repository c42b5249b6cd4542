"""A log of an Inspect evaluation: epochs are responses, and scores are grades."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from analyses.run.importers.inspect_files import log_entries, resolved
from analyses.run.importers.inspect_tools import Event, offered_tools
from analyses.run.importers.logged_replies import LoggedReply, whole_replies
from analyses.run.importers.source import Source, UnusableError, reply_trace
from interp.behaviors import Behavior, Grader
from interp.behaviors.cells import Row, column_key
from interp.behaviors.files import invalid
from interp.behaviors.graders.base import BaseGrader
from interp.behaviors.labelled_rows import fields_in
from interp.behaviors.near_duplicates import merge_near_duplicates
from interp.behaviors.questions import Columns
from interp.errors import ForelensError, unknown
from interp.text.formats import get_format
from interp.text.messages import is_redacted
from interp.text.prompt import Prompt
from interp.text.replies import Reply, read_exchange, until_last_reply
from interp.trace import Trace

# As Inspect counts them: correct, incorrect, and no answer. Partial credit is no grade.
_GRADES = dict.fromkeys(("c", "yes", "true", "1", "1.0"), 1)
_GRADES |= dict.fromkeys(("i", "n", "no", "false", "0", "0.0"), 0)
_HF_MAX_TOKENS = 2048  # what Inspect's `hf/` provider allows unless told otherwise


class _Score(BaseModel):
    value: Any


class _Choice(BaseModel):
    stop_reason: str = "unknown"


class _Usage(BaseModel):
    output_tokens: int = 0


class _Output(BaseModel):
    choices: list[_Choice] = []
    usage: _Usage | None = None


class _Sample(BaseModel):
    id: int | str
    epoch: int = 1
    messages: list[Any]
    target: Any = None
    metadata: dict[str, Any] | None = None
    output: _Output = _Output()
    scores: dict[str, _Score] | None = None
    error: Any = None
    invalidation: Any = None
    attachments: dict[str, str] = {}
    events: list[Event] = []


@dataclass(frozen=True)
class _Response(LoggedReply):
    sample: str
    epoch: int
    prompt: Prompt
    redacted: bool
    scores: dict[str, Any]  # by scorer


def recognises(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".eval":
        return path.is_file()
    with path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def read(
    path: Path,
    behavior: Behavior | None = None,
    scorer: str | None = None,
    format: str | None = None,
    split_alike: bool = False,
) -> Source:
    """`format` is for markers that no known format has."""
    about: dict[str, Any] = {}
    responses = []
    skipped: Counter[str] = Counter()
    for kind, entry in log_entries(path):
        if kind in ("eval", "plan") and isinstance(entry, dict):
            about[kind] = entry
        elif kind == "sample":
            try:
                responses.append(_response(_Sample.model_validate(entry), path, behavior))
            except ValidationError as error:
                raise invalid(f"{path} is not an Inspect log: a sample", error) from None
            except UnusableError as cause:
                skipped[str(cause)] += 1
    if not isinstance(task := about.get("eval", {}).get("task"), str):
        raise ForelensError(f"{path} is not an Inspect log. Save a table as a list of rows.")
    scorer = _chosen_scorer(path, responses, scorer) if responses else ""
    responses.sort(key=lambda response: (response.sample, response.epoch))
    named = get_format(format) if format else None
    replies = list(whole_replies(responses, named, *_model_and_limit(about)))
    return Source(
        prompts=_prompts(responses, split_alike),
        traces=list(_traces(responses, replies, scorer)),
        behavior=task,
        meaning=f"scores 1 on {scorer}",
        format=format or ("think" if any(reply.reasoning for reply, _ in replies) else "none"),
        rollouts=None,
        templated=False,
        skipped=skipped,
        redacted=sum(one.redacted for one in responses),
    )


def _model_and_limit(about: dict[str, Any]) -> tuple[str, int | None]:
    model = str(about["eval"].get("model", ""))
    configs = about.get("plan", {}).get("config"), about["eval"].get("model_generate_config")
    limits = (one.get("max_tokens") for one in configs if isinstance(one, dict))
    usual = _HF_MAX_TOKENS if model.startswith("hf/") else None
    return model, next((limit for limit in limits if isinstance(limit, int)), usual)


def _response(sample: _Sample, path: Path, behavior: Behavior | None) -> _Response:
    if sample.invalidation:
        raise UnusableError("the sample was invalidated")
    if sample.error:
        raise UnusableError("the sample ended in an error")
    try:
        messages = until_last_reply(resolved(sample.messages, sample.attachments))
        tools = offered_tools(sample.events, messages)
        prompt, reply = read_exchange(messages, resolved(tools, sample.attachments))
        "".join(map(str, [prompt.transcript, reply.text, reply.reasoning, *reply.earlier])).encode()
    except UnicodeEncodeError:
        raise UnusableError("it holds half of a Unicode character") from None
    except ForelensError as error:
        cause = re.sub(r"^Message \d+", "a message", str(error)).rstrip(".")
        raise UnusableError(cause[0].lower() + cause[1:]) from None
    if not ((apart := reply.apart()).text + (apart.reasoning or "")).strip():
        raise UnusableError("the response is empty")
    if behavior:
        prompt = replace(prompt, fields=_fields(sample, path, behavior.grader))
    values: dict[str, Any] = {}
    for name, score in (sample.scores or {}).items():
        several = score.value if isinstance(score.value, dict) else None
        values |= {f"{name}.{k}": v for k, v in several.items()} if several else {name: score.value}
    return _Response(
        sample=str(sample.id),
        epoch=sample.epoch,
        prompt=prompt,
        reply=reply,
        stop_reason=(sample.output.choices or [_Choice()])[0].stop_reason,
        output_tokens=(sample.output.usage or _Usage()).output_tokens,
        redacted=is_redacted(messages[-1]),
        scores=values,
    )


def _fields(sample: _Sample, path: Path, grader: Grader) -> dict[str, str]:
    """Its target stands in for the column that a grader reads, unless its metadata has that."""
    read = grader.columns(Columns()).target[:1] if isinstance(grader, BaseGrader) else ()
    cells = dict.fromkeys((*read, "target"), sample.target) | (sample.metadata or {})
    keyed = {column_key(name): cell for name, cell in cells.items()}
    return fields_in(Row(f"{path}, sample {sample.id}", keyed), grader)


def _chosen_scorer(path: Path, responses: list[_Response], named: str | None) -> str:
    names = list(dict.fromkeys(name for response in responses for name in response.scores))
    if not names:
        raise ForelensError(f"{path} has no scores. Add them with `inspect score`.")
    if named is None and len(names) > 1:
        raise ForelensError(f"{path} has several scores. Give --scorer: {', '.join(names)}.")
    if (chosen := named or names[0]) not in names:
        raise unknown("scorer", chosen, names)
    values = [response.scores[chosen] for response in responses if chosen in response.scores]
    on_a_scale = any(
        isinstance(value, int | float) and (value < 0 or value > 1) for value in values
    )
    if on_a_scale or all(_grade(value) is None for value in values):
        raise ForelensError(f"The scores of {chosen!r} in {path} are not right or wrong, 1 or 0.")
    return chosen


def _grade(value: object) -> int | None:
    return _GRADES.get(str(value).lower())


def _prompts(responses: list[_Response], split_alike: bool) -> list[Prompt]:
    """A sample's epochs stay in one split, even where their prompts differ."""
    groups: dict[str, str] = {}
    found = {
        one.prompt.id: replace(one.prompt, group=groups.setdefault(one.sample, one.prompt.group))
        for one in responses
    }
    prompts = list(found.values())
    texts = [prompt.transcript for prompt in prompts]
    return prompts if split_alike else merge_near_duplicates(prompts, texts)


def _traces(
    responses: list[_Response], replies: list[tuple[Reply, bool]], scorer: str
) -> Iterator[Trace]:
    written: Counter[str] = Counter()
    for response, (reply, is_cut_off) in zip(responses, replies, strict=True):
        number, grade = written[response.prompt.id], _grade(response.scores.get(scorer))
        reply = replace(reply, reasoning=reply.reasoning or "")  # with no markers, it is an answer
        yield reply_trace(response.prompt, number, reply, response.reply, grade, is_cut_off)
        written[response.prompt.id] += 1
