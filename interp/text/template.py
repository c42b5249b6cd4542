"""A model's chat template: a conversation in, prompt ids out."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer, normalizers

from interp.errors import ForelensError
from interp.text.calls import CALL_MARKERS, Tool
from interp.text.formats import Format
from interp.text.prompt import Prompt
from interp.text.template_args import TemplateArgs
from interp.text.template_calls import TemplateCalls

_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Unicode keeps this code point for a program's own use. Inside a control token, it hides it.
_VEIL = "\ufdd0"
_NOT_ARGUMENTS = ("messages", "tools", "documents", "add_generation_prompt")


def chat_template(model: Any) -> str:
    if not model.tokenizer.chat_template:
        raise ForelensError(
            f"{model.cfg.model_name} has no chat template. Use an instruct or reasoning model."
        )
    return model.tokenizer.get_chat_template()


class Template:
    def __init__(self, model: Any, day: str) -> None:
        self.tokenizer, today = model.tokenizer, date.fromisoformat(day)
        # A model may have a second template, for when it is offered tools.
        self.source, self._with_tools = (
            _TODAY.sub(lambda call: repr(today.strftime(call[2])), source)
            for source in (chat_template(model), self.tokenizer.get_chat_template(tools=[{}]))
        )
        whole = partial(self.render, arguments={}, add_generation_prompt=False)
        self.calls = TemplateCalls(whole, self.source, self.tokenizer)

    def check(self, names: Iterable[str]) -> None:
        """Templates ignore an argument that they do not know, so a misspelt one would pass."""
        for name in names:
            if name in _NOT_ARGUMENTS or not re.search(rf"\b{re.escape(name)}\b", self.source):
                raise ForelensError(f"The model's chat template takes no argument {name!r}.")

    def render(
        self,
        messages: list[dict[str, Any]],
        arguments: TemplateArgs,
        tools: Sequence[Tool] = (),
        add_generation_prompt: bool = True,
    ) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                chat_template=self._with_tools if tools else self.source,
                **arguments,
            )
        except (TemplateError, TypeError) as error:
            raise ForelensError(f"The model's chat template refuses the prompt: {error}") from error

    def encode(self, prompt: Prompt, arguments: TemplateArgs, format: Format) -> list[int]:
        """Control tokens come from the template alone: what a message spells out stays text."""
        plain, is_an_agents = prompt.messages, prompt.is_an_agents
        messages = [self._veiled(message, format, is_an_agents) for message in plain]
        tools, is_veiled = self.veil_inside(prompt.tools), messages != plain
        if is_an_agents:
            messages = self.calls.losing_none(messages)
        text = self.render(messages, arguments, tools)
        if tools and text == self.render(messages, arguments):
            raise ForelensError("The model's chat template leaves out the tools that are offered.")
        if tools != list(prompt.tools):  # some templates print a tool by Python's repr
            text, is_veiled = text.replace(repr(_VEIL)[1:-1], _VEIL), True
        if not is_veiled:
            return self.tokenizer.encode(text, add_special_tokens=False)
        return self._unveiling.encode(text, add_special_tokens=False).ids

    def veil(self, text: str, markers: Format | None = None, keep_calls: bool = False) -> str:
        """Hides the control tokens that a text spells out, but for those of `markers`."""
        kept = (markers.spelling if markers else "") + CALL_MARKERS * keep_calls
        return self._control.sub(
            lambda token: token[0] if token[0] in kept else token[0][0] + _VEIL + token[0][1:], text
        )

    def encode_response(self, pieces: Sequence[str]) -> tuple[list[int], list[int]]:
        """The ids of veiled pieces, joined, and how many of them it takes to cover each piece."""
        # Some tokenizers put a space before a text, but not after a control token.
        front = self.tokenizer.eos_token
        encoded = self._unveiling.encode(front + "".join(pieces), add_special_tokens=False)
        starts = [start - len(front) for start, _ in encoded.offsets[1:]]
        return encoded.ids[1:], [bisect_left(starts, end) for end in accumulate(map(len, pieces))]

    def _veiled(self, message: Mapping[str, Any], format: Format, calls: bool) -> dict[str, Any]:
        # A system prompt may teach the reasoning markers, and templates look for them in the
        # model's earlier turns.
        kept = (format, calls) if message["role"] in ("system", "assistant") else (None, False)
        return {
            key: self.veil(own, *kept) if key == "content" else self.veil_inside(own)
            for key, own in message.items()
        }

    def veil_inside(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.veil(key): self.veil_inside(own) for key, own in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.veil_inside, value))
        return self.veil(value) if isinstance(value, str) else value

    @cached_property
    def _control_tokens(self) -> set[str]:
        """Some tokenizers, as DeepSeek's, do not call the tokens of their template special."""
        return {
            token.content
            for token in self.tokenizer.added_tokens_decoder.values()
            if token.special or (token.content[0] in "<[" and token.content in self.source)
        }

    @cached_property
    def _control(self) -> re.Pattern[str]:
        longest_first = sorted(self._control_tokens, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @cached_property
    def _unveiling(self) -> Tokenizer:
        """The tokenizer, dropping veils after it has found control tokens and before all else."""
        described = json.loads(self.tokenizer.backend_tokenizer.to_str())
        for token in described["added_tokens"]:
            token["normalized"] &= token["content"] not in self._control_tokens
        twin = Tokenizer.from_str(json.dumps(described | {"truncation": None, "padding": None}))
        own = [twin.normalizer] if twin.normalizer else []
        twin.normalizer = normalizers.Sequence([normalizers.Replace(_VEIL, ""), *own])
        return twin
