"""A model's side of a conversation: its prompt ids, its end tokens and the text of each token."""

from copy import copy
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from interp.arguments import checked
from interp.errors import ForelensError
from interp.text.calls import CALL_END
from interp.text.cursor import Cursor, Rules, ScaffoldTokens
from interp.text.file_names import names_in
from interp.text.formats import LONGEST_MARKER, TIME_IS_UP, Format, detect_format, get_format
from interp.text.prompt import Prompt, Scaffold
from interp.text.sentences import NEWEST_RULE, SENTENCE_RULES
from interp.text.template import Template, chat_template
from interp.text.template_args import TemplateArgs

__all__ = ["Chat", "Decoding", "chat_template"]


@checked
@dataclass(frozen=True)
class Decoding:
    """How every response is sampled. The checkpoint's own sampling settings are never used."""

    temperature: float = 1.0
    max_tokens: int = 4096
    sentence_cap: int = 64
    reasoning_budget: int | None = None
    # Some templates print the date, which would change the prompts of a resumed run.
    date: str = field(default_factory=lambda: date.today().isoformat())
    top_p: float | None = None
    top_k: int | None = None
    template_args: TemplateArgs = field(default_factory=dict, hash=False)
    sentence_rule: int = NEWEST_RULE  # a stored run goes on with the rule that it began with


class Chat:
    """Starts responses. Without a format it guesses one; `settle_format` finds the true one."""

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
        self.template = Template(model, self.decoding.date)
        self.template.check(self.decoding.template_args)
        guessed = detect_format(self.template.source, has_scaffold=has_scaffold)
        self.format: Format = get_format(format) if format else guessed
        # Without a reasoning format, a model that can reason is asked not to.
        reasons = self.format.closes is not None
        self.template_args = {"enable_thinking": reasons, **self.decoding.template_args}
        declared = model.original_model.generation_config.eos_token_id
        ends = {
            self.tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        }
        self.call_end = self.tokenizer.get_added_vocab().get(CALL_END)
        ends.add(self.call_end)
        # gpt-oss ends its reasoning with a token that ends the turn in other models.
        self.end_tokens = frozenset(ends - {None, *self.encode(self.format.forced_close)})
        added = self.tokenizer.added_tokens_decoder.items()
        self.special_tokens = self.end_tokens | {i for i, token in added if token.special}
        self._logits = model.cfg.d_vocab_out
        self._anchor = self.encode("a")
        self._pieces: dict[tuple[int, ...], str] = {}

    def with_decoding(self, **changes: Any) -> "Chat":
        """For changes that the chat template does not see."""
        twin = copy(self)
        twin.decoding = replace(self.decoding, **changes)
        return twin

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def piece(self, tokens: tuple[int, ...]) -> str:
        """The text that these tokens add in the middle of a response."""
        if tokens not in self._pieces:
            self._pieces[tokens] = self._decode(tokens)
        return self._pieces[tokens]

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self.template.encode(prompt, self.template_args, self.format)

    def start(self, prompt: Prompt, scaffold: Scaffold | None = None) -> Cursor:
        """A response to `prompt` with nothing written yet."""
        prompt_ids = self.prompt_ids(prompt)
        limit, frame = self.decoding.max_tokens, None
        if self.format.name == "scaffold":
            if scaffold is None:
                raise ForelensError("This behaviour has no scaffold. Use the format 'none'.")
            frame = self.scaffold_tokens(scaffold)
            prompt_ids += self.encode(scaffold.opening)
            answer = len(frame.lead_in) + max(map(len, frame.words))
            limit = scaffold.sentences * self.decoding.sentence_cap + answer
        if len(prompt_ids) + limit > self.context:
            raise ForelensError(
                f"The prompt {prompt.text[:40]!r} has {len(prompt_ids)} tokens; with {limit} for "
                f"the response that passes the model's context of {self.context}. Shorten it, "
                "lower max_tokens, or leave it out with --longest-prompt."
            )
        return self.follow(prompt_ids, limit, frame)

    def follow(
        self, prompt_ids: list[int], limit: int, frame: ScaffoldTokens | None = None
    ) -> Cursor:
        """The same, for a prompt that has been through the chat template already."""
        ending = self._decode(tuple(prompt_ids[-LONGEST_MARKER:]))
        budget = self.decoding.reasoning_budget if self.format.closes else None
        return Cursor(
            Rules(
                prompt_ids=prompt_ids,
                piece=self.piece,
                format=self.format,
                opened=self.format.opened_by(ending),
                closed=self.format.closed_by(ending),
                end_tokens=self.end_tokens,
                limit=limit,
                sentence_cap=self.decoding.sentence_cap,
                sentence_rule=SENTENCE_RULES[self.decoding.sentence_rule],
                budget=budget,
                closing=tuple(self.encode(TIME_IS_UP + self.format.forced_close) if budget else ()),
                scaffold=frame,
                names=names_in(self._decode(tuple(prompt_ids))),
            )
        )

    def closing(self, cursor: Cursor) -> list[int]:
        """The tokens that end the reasoning at `cursor`, so that the answer comes next.

        There are none once the answer has begun, nor under a format without markers.
        """
        return self.encode(cursor.closing)

    def _decode(self, tokens: tuple[int, ...]) -> str:
        # Some tokenizers drop the space before the first token, so another goes in front.
        text = self.tokenizer.decode([*self._anchor, *tokens], clean_up_tokenization_spaces=False)
        return text.partition("a")[2]

    def scaffold_tokens(self, scaffold: Scaffold) -> ScaffoldTokens:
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
            # A tokenizer may have special tokens for which the model has no logit.
            banned=tuple(sorted(token for token in self.special_tokens if token < self._logits)),
        )
