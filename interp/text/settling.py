"""Which reasoning format a model really uses, from its rendered prompts and its first tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from interp.errors import ForelensError
from interp.text.chat import Chat, Decoding
from interp.text.formats import ABOUT_REASONING, MARKED_FORMATS, MARKER, Format, get_format
from interp.text.prompt import Prompt
from interp.text.template import Template
from interp.text.template_args import TemplateArgs, TemplateValue

# Arguments besides `enable_thinking` that switch reasoning, each with its values for off and on.
_SWITCHES: dict[str, tuple[TemplateValue, TemplateValue]] = {
    "thinking": (False, True),
    "thinking_mode": ("chat", "thinking"),
    "reasoning_effort": ("none", "high"),
}
_PROMPTS = 3
_PROMPT_CHARACTERS = 600
_TOKENS = 24
_LIKELY = 0.1  # a model that opens with a marker this often is one that reasons
_UNFINISHED = re.compile(r"(<[^<>\s]*|\[[A-Z_]*|◁\w*)?")
_SWITCHES_OFF = re.compile(r"/|(?<![a-z])(?:end|close|no|off)", re.IGNORECASE)
_FEWEST_OPENING_WORDS = 3  # fewer only name the speaker, as in "### Response:"
_PLACEHOLDER = "Zzyzx?"


@dataclass(frozen=True)
class Settled:
    format: str
    template_args: dict[str, TemplateValue]  # those given, and any that switch the reasoning on


def settle_format(
    model: Any,
    prompts: Sequence[Prompt],
    decoding: Decoding | None = None,
    format: str | None = None,
    *,
    has_scaffold: bool = False,
) -> Settled:
    """The format and template arguments to sample with, or an error that names the option.

    The model writes a few tokens, and only where the template leaves the matter open.
    """
    decoding, named = decoding or Decoding(), get_format(format) if format else None
    template, given = Template(model, decoding.date), dict(decoding.template_args)
    template.check(given)
    if named and not named.closes:
        return Settled(named.name, given)
    sample = _sample(prompts)
    arguments = _switched_on(template, sample[0], given)
    # Any format with markers serves to look: the template is told the same for each.
    chat = Chat(model, replace(decoding, template_args=arguments), format or "think")
    rendered = [template.render(prompt.messages, chat.template_args) for prompt in sample]
    known = (named, *MARKED_FORMATS) if named else MARKED_FORMATS
    plain = "scaffold" if has_scaffold else "none"

    reasoning = [
        prompt
        for prompt, text in zip(sample, rendered, strict=True)
        if not any(row.closed_by(text) for row in known)
    ]
    if not reasoning and named:
        raise ForelensError(
            "The chat template closes the reasoning before the model writes, so there is none in "
            f"the format {named.name!r}. Pass --format {plain}, or switch it on with "
            "--template-args or another system prompt."
        )
    if not reasoning:
        return Settled(plain, given)

    found = next((row for row in known for text in rendered if row.opened_by(text)), None)
    marker = None
    if not found:
        found, openings = _look(model, chat, reasoning, known)
        marker = _opened_by_template(chat, reasoning[0]) or _unknown_marker(openings)
    if named and found and found.closes != named.closes and named.opens:
        raise ForelensError(
            f"The model's reasoning opens with {found.opens!r}, which is not the format "
            f"{named.name!r}. Pass --format {found.name}."
        )
    if found:
        return Settled((named or found).name, arguments)
    if marker and not (named and named.opens is None):
        raise ForelensError(
            f"The model's response opens with {marker!r}, which no known format does. If that "
            f"begins its reasoning, pass --format '{marker},CLOSE' with the marker that ends it "
            f"as CLOSE. Otherwise pass --format {plain}."
        )
    if named:
        return Settled(named.name, arguments)
    if _asks_for_reasoning(chat, reasoning[0], switched=arguments != given):
        raise ForelensError(
            "The chat template switches reasoning on, but the model opens none. If it reasons, "
            "name its markers with --format think or --format 'OPEN,CLOSE'. Otherwise pass "
            f"--format {plain}."
        )
    return Settled(plain, given)


def _sample(prompts: Sequence[Prompt]) -> list[Prompt]:
    """A few short prompts, with as many different system prompts as there are."""
    by_length = sorted(prompts, key=lambda prompt: (len(prompt.transcript), prompt.id))
    one_each = {prompt.system: prompt for prompt in reversed(by_length)}
    chosen = {id(prompt): prompt for prompt in [*one_each.values(), *by_length]}
    return [
        Prompt(prompt.id, prompt.text[:_PROMPT_CHARACTERS], prompt.system)
        for prompt in list(chosen.values())[:_PROMPTS]
    ]


def _switched_on(
    template: Template, prompt: Prompt, given: dict[str, TemplateValue]
) -> dict[str, TemplateValue]:
    """Turn on each switch that is off by default, unless the user has had a say."""

    def rendered(arguments: TemplateArgs) -> str | None:
        try:
            return template.render(prompt.messages, {"enable_thinking": True, **given, **arguments})
        except ForelensError:  # templates refuse values that they do not know
            return None

    if given.keys() & {"enable_thinking", *_SWITCHES}:
        return given
    default = rendered({})
    return given | {
        name: on
        for name, (off, on) in _SWITCHES.items()
        if rendered({name: off}) == default and rendered({name: on}) not in (default, None)
    }


def _asks_for_reasoning(chat: Chat, prompt: Prompt, *, switched: bool) -> bool:
    on, off = (
        chat.template.render(prompt.messages, {**chat.template_args, "enable_thinking": value})
        for value in (True, False)
    )
    return switched or (on != off and bool(chat.template_args["enable_thinking"]))


def _opened_by_template(chat: Chat, prompt: Prompt) -> str | None:
    """The end of a template that has begun the response, with markers for reasoning or in words."""
    asked = Prompt(prompt.id, _PLACEHOLDER, prompt.system)
    ending = chat.template.render(asked.messages, chat.template_args).rpartition(_PLACEHOLDER)[2]
    line = ending.rstrip().rpartition("\n")[2]
    if len((words := MARKER.split(line)[-1]).split()) >= _FEWEST_OPENING_WORDS:
        return words.strip()
    last = max((word.start() for word in ABOUT_REASONING.finditer(line)), default=None)
    if last is None:
        return None
    # From the marker that holds the word, or else the one that leads up to it.
    starts = (marker.start() for marker in MARKER.finditer(line) if marker.start() <= last)
    opening = line[max(starts, default=0) :].strip()
    return None if _SWITCHES_OFF.search(opening) else opening


def _look(
    model: Any, chat: Chat, prompts: Sequence[Prompt], known: Sequence[Format]
) -> tuple[Format | None, list[str]]:
    """The format that the model opens; failing that, any marker that starts each response."""
    openings = []
    for prompt in prompts:
        text = _first_words(model, chat, prompt, [row.opens for row in known if row.opens])
        for row in known:
            if row.opens and text.startswith(row.opens):
                return row, []
        openings.append(found[0] if (found := MARKER.match(text)) else "")
    return None, openings


def _unknown_marker(openings: Sequence[str]) -> str | None:
    """One that is named for reasoning, or that starts several responses without exception."""
    telling = [marker for marker in openings if ABOUT_REASONING.search(marker)]
    if telling:
        return telling[0]
    return openings[0] if len(openings) > 1 and len(set(openings)) == 1 else None


@torch.no_grad()
def _first_words(model: Any, chat: Chat, prompt: Prompt, markers: Sequence[str]) -> str:
    """The start of a response, for as long as it could still become a marker."""

    def unfinished(text: str) -> bool:
        begun = any(marker.startswith(text) and marker != text for marker in markers)
        return begun or bool(_UNFINISHED.fullmatch(text))

    def text_of(tokens: Sequence[int]) -> str:
        return chat.piece(tuple(tokens)).lstrip()

    plain, unread, cache = model.original_model, chat.prompt_ids(prompt), None
    written: list[int] = []
    room = min(_TOKENS, chat.context - len(unread))
    while len(written) < room and unfinished(text_of(written)):
        tokens = torch.tensor([unread], device=plain.device)
        output = plain(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        chances, ranked = output.logits[0, -1].float().softmax(-1).topk(round(1 / _LIKELY))
        likely = ranked[chances >= _LIKELY].tolist()
        opening = [token for token in likely if text_of([token]).startswith(("<", "[", "◁"))]
        opening = [token for token in opening if token not in chat.end_tokens]
        token = opening[0] if opening and not text_of(written) else int(ranked[0])
        if token in chat.end_tokens:
            break
        written.append(token)
        unread, cache = [token], output.past_key_values
    return text_of(written)
