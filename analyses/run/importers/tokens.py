"""An imported response is text. A model reads it as tokens, with its sentences where they were."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from interp.engine.programs.reading import tokenize_sentences
from interp.errors import ForelensError
from interp.given_text import settled_chat
from interp.text.chat import Chat, Decoding
from interp.text.prompt import Prompt
from interp.text.replies import with_markers
from interp.trace import Trace


class ImportedText:
    """Where the prompts are not `templated`, the model's own template and markers are put on."""

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Prompt],
        decoding: Decoding,
        format: str,
        *,
        templated: bool,
    ) -> None:
        self._templated, self._wants_start = templated, model.cfg.default_prepend_bos
        self.chat = (
            Chat(model, decoding, format)
            if templated
            else settled_chat(model, prompts, decoding, format)
        )

    def tokenized(self, prompt: Prompt, trace: Trace) -> Trace:
        encode = self._as_given if self._templated else self._through_template
        prompt_ids, ids, ends = encode(prompt, trace)
        if len(prompt_ids) + len(ids) > self.chat.context:
            raise ForelensError(
                f"The imported response to {prompt.text[:40]!r} passes the model's context of "
                f"{self.chat.context} tokens."
            )
        reasoning = trace.reasoning_sentences
        start = [0, *ends][reasoning] if reasoning < len(ends) else None
        return replace(
            trace, prompt_ids=prompt_ids, response_ids=ids, ends=ends, answer_start=start
        )

    def _as_given(self, prompt: Prompt, trace: Trace) -> tuple[list[int], list[int], list[int]]:
        tokenizer, prompt_ids = self.chat.tokenizer, self.chat.encode(prompt.text)
        if self._wants_start and prompt_ids[0] != tokenizer.bos_token_id:
            prompt_ids.insert(0, tokenizer.bos_token_id)
        return prompt_ids, *tokenize_sentences(tokenizer, trace.sentences)

    def _through_template(
        self, prompt: Prompt, trace: Trace
    ) -> tuple[list[int], list[int], list[int]]:
        chat, count = self.chat, trace.reasoning_sentences
        rules = chat.follow(chat.prompt_ids(prompt), chat.context).rules
        veiled = [chat.template.veil(sentence) for sentence in trace.sentences]
        pieces = with_markers(veiled[:count], veiled[count:], rules)
        return rules.prompt_ids, *chat.template.encode_response(pieces)
