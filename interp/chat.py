"""A model's side of a conversation: its prompt ids, its end tokens and the text of each token."""

import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from jinja2 import TemplateError

from interp.behaviors.types import Prompt, Scaffold
from interp.cursor import Cursor, Rules, ScaffoldTokens
from interp.errors import ForelensError
from interp.formats import Format, detect_format, get_format

_OPENING_TOKENS = 12
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TIME_IS_UP = "\nI have thought for long enough and will give my answer now."


@dataclass(frozen=True)
class Decoding:
    """How every response is sampled. There is no top-k or top-p, whatever the checkpoint says."""

    temperature: float = 1.0
    max_tokens: int = 4096
    sentence_cap: int = 64
    reasoning_budget: int | None = None
    # Some templates print the date, which would change the prompts of a resumed run.
    date: str = field(default_factory=lambda: date.today().isoformat())


def chat_template(model: Any) -> str:
    if not model.tokenizer.chat_template:
        raise ForelensError(
            f"{model.cfg.model_name} has no chat template. Use an instruct or reasoning model."
        )
    return model.tokenizer.get_chat_template()


class Chat:
    """Starts responses. The format is read from the chat template unless one is named."""

    def __init__(
        self,
        model: Any,
        decoding: Decoding | None = None,
        format: str | None = None,
        *,
        has_scaffold: bool = False,
    ) -> None:
        self.tokenizer = model.tokenizer
        self.context = model.cfg.n_ctx
        self.decoding = decoding or Decoding()
        day = date.fromisoformat(self.decoding.date)
        self._template = _TODAY.sub(lambda call: repr(day.strftime(call[2])), chat_template(model))
        detected = detect_format(self._template, has_scaffold=has_scaffold)
        self.format: Format = get_format(format) if format else detected
        declared = model.original_model.generation_config.eos_token_id
        ends = {
            self.tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        }
        # gpt-oss ends its reasoning with a token that ends the turn in other models.
        self.end_tokens = frozenset(ends - {None, *self.encode(self.format.forced_close)})
        added = self.tokenizer.added_tokens_decoder.items()
        self.special_tokens = self.end_tokens | {i for i, token in added if token.special}
        self._anchor = self.encode("a")
        self._pieces: dict[tuple[int, ...], str] = {}

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def piece(self, tokens: tuple[int, ...]) -> str:
        """The text that these tokens add in the middle of a response."""
        if tokens not in self._pieces:
            # Some tokenizers drop the space before the first token, so another goes in front.
            text = self.tokenizer.decode(
                [*self._anchor, *tokens], clean_up_tokenization_spaces=False
            )
            self._pieces[tokens] = text.partition("a")[2]
        return self._pieces[tokens]

    def start(self, prompt: Prompt, scaffold: Scaffold | None = None) -> Cursor:
        """A response to `prompt` with nothing written yet."""
        prompt_ids = self.encode(self._render(prompt))
        limit, frame = self.decoding.max_tokens, None
        if self.format.name == "scaffold":
            if scaffold is None:
                raise ForelensError("This behaviour has no scaffold. Use the format 'none'.")
            frame = self._tokenize_scaffold(scaffold)
            prompt_ids += self.encode(scaffold.opening)
            answer = len(frame.lead_in) + max(map(len, frame.words))
            limit = scaffold.sentences * self.decoding.sentence_cap + answer
        if len(prompt_ids) + limit > self.context:
            raise ForelensError(
                f"The prompt {prompt.text[:40]!r} has {len(prompt_ids)} tokens; with {limit} for "
                f"the response that passes the model's context of {self.context}. Shorten it, or "
                "lower max_tokens."
            )
        return self.follow(prompt_ids, limit, frame)

    def follow(
        self, prompt_ids: list[int], limit: int, frame: ScaffoldTokens | None = None
    ) -> Cursor:
        """The same, for a prompt that has been through the chat template already."""
        opens, text = self.format.opens, self.piece(tuple(prompt_ids[-_OPENING_TOKENS:]))
        budget = self.decoding.reasoning_budget if self.format.closes else None
        return Cursor(
            Rules(
                prompt_ids=prompt_ids,
                piece=self.piece,
                format=self.format,
                opened=opens is not None and text.rstrip().endswith(opens),
                end_tokens=self.end_tokens,
                limit=limit,
                sentence_cap=self.decoding.sentence_cap,
                budget=budget,
                closing=tuple(
                    self.encode(_TIME_IS_UP + self.format.forced_close) if budget else ()
                ),
                scaffold=frame,
            )
        )

    def _render(self, prompt: Prompt) -> str:
        messages = [{"role": "user", "content": prompt.text}]
        if prompt.system:
            messages.insert(0, {"role": "system", "content": prompt.system})
        # Without a reasoning format, a model that can reason is asked not to.
        options = self.format.template_options if self.format.closes else {"enable_thinking": False}
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                chat_template=self._template,
                **options,
            )
        except TemplateError as error:
            raise ForelensError(f"The model's chat template refuses the prompt: {error}") from error

    def _tokenize_scaffold(self, scaffold: Scaffold) -> ScaffoldTokens:
        lead_in = self.encode(scaffold.lead_in)
        whole = [self.encode(scaffold.lead_in + word) for word in scaffold.words]
        # A word may merge with the end of the lead-in, as "(A" does; the draw is where they part.
        fork = next((i for i, (a, b) in enumerate(zip(*whole, strict=False)) if a != b), None)
        if fork is None or not lead_in:
            raise ForelensError(
                f"A scaffold needs a lead-in and two words of which neither begins the other, "
                f"not {scaffold.lead_in!r} and {scaffold.words}."
            )
        return ScaffoldTokens(
            sentences=scaffold.sentences,
            lead_in=tuple(whole[0][:fork]),
            words=(tuple(whole[0][fork:]), tuple(whole[1][fork:])),
            banned=tuple(sorted(self.special_tokens)),
        )
