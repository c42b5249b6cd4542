"""A response that was written elsewhere, as the tokens that a model would have drawn for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from interp.behaviors.transcripts import Transcript
from interp.errors import ForelensError
from interp.text.calls import Call, parse_calls
from interp.text.chat import Chat, Decoding
from interp.text.cursor import Cursor, Rules
from interp.text.formats import FORMATS, MARKED_FORMATS
from interp.text.prompt import Prompt, Scaffold
from interp.text.replies import Reply, format_of, shown_format, with_markers
from interp.text.settling import settle_format
from interp.trace import Trace


def settled_chat(model: Any, prompts: Sequence[Prompt], decoding: Decoding, format: str) -> Chat:
    """`think` says only that there was reasoning, so the model shows how it marks its own."""
    if format == "none":
        return Chat(model, decoding, format)
    try:
        settled = settle_format(model, prompts, decoding, None if format == "think" else format)
    except ForelensError:
        settled = settle_format(model, prompts, decoding, format)
    return Chat(model, replace(decoding, template_args=settled.template_args), settled.format)


def chat_for(
    model: Any,
    transcripts: Sequence[Transcript],
    format: str | None = None,
    decoding: Decoding | None = None,
) -> Chat:
    """With reasoning switched on if the transcripts show any, even for a model that has none."""
    if format == "scaffold":
        raise ForelensError("Only a study writes under a scaffold. Use the format 'none'.")
    format = format or shown_format(one.reply for one in transcripts)
    # A probe that is fitted on them writes by these settings, so a response has to fit.
    decoding = decoding or Decoding(max_tokens=min(Decoding.max_tokens, model.cfg.n_ctx // 2))
    chat = settled_chat(model, [one.prompt for one in transcripts], decoding, format)
    return chat if chat.format.closes else Chat(model, chat.decoding, format)


def as_tokens(transcript: Transcript, chat: Chat) -> tuple[list[int], list[int]]:
    """The prompt's and the response's, with nothing after it."""
    rules = chat.follow(chat.prompt_ids(transcript.prompt), chat.context).rules
    text = _as_written(transcript.reply, chat, rules)
    return rules.prompt_ids, _followed(transcript, text, chat, rules).tokens


def as_trace(transcript: Transcript, chat: Chat, scaffold: Scaffold | None = None) -> Trace:
    """The response as the sampler would have followed it, had the model written it."""
    prompt_ids, reply = chat.prompt_ids(transcript.prompt), transcript.reply
    if scaffold and (reply.text.startswith(scaffold.opening) or scaffold.lead_in in reply.text):
        prompt_ids += chat.encode(scaffold.opening)
        reply = replace(reply, text=reply.text.removeprefix(scaffold.opening))
    rules = replace(chat.follow(prompt_ids, chat.context).rules, budget=None)
    transcript.require_known_markers(chat.format)
    text = _as_written(reply, chat, rules)
    cursor = _followed(transcript, text, chat, rules)
    is_cut_off = cursor.answer_start is None and not scaffold
    if is_cut_off or (scaffold and scaffold.lead_in in text):
        ended = Cursor(replace(rules, limit=len(cursor.tokens))).after(cursor.tokens)
        return Trace.of(ended, transcript.prompt.id, 0, tokens_spent=0)
    if parse_calls(reply.apart().text).calls and text.rstrip().endswith((">", "}")):
        # A call has no full stop, so while it is written its sentence ends with the turn.
        end = chat.call_end if chat.format.name == "harmony" else None
        cursor.push(end or chat.tokenizer.eos_token_id)
        return Trace.of(cursor, transcript.prompt.id, 0, tokens_spent=0)

    # A probe is fitted at the marks that end sentences, and misreads a word or the end of a turn.
    rule, rest = rules.sentence_rule, cursor.text[(0, *cursor.text_ends)[-1] :].rstrip()
    stop = "." if rest and not rest.rstrip(rule.closers).endswith(tuple(rule.stops)) else ""
    if rest:
        cursor = _followed(transcript, text.rstrip() + stop, chat, rules)
    length = len(cursor.tokens)
    cursor.push(chat.tokenizer.eos_token_id)
    trace = Trace.of(cursor, transcript.prompt.id, 0, tokens_spent=0)
    sentences = [*trace.sentences[:-1], *(one.removesuffix(stop) for one in trace.sentences[-1:])]
    return replace(trace, sentences=sentences, ends=[min(end, length) for end in trace.ends])


def _followed(transcript: Transcript, text: str, chat: Chat, rules: Rules) -> Cursor:
    ids, _ = chat.template.encode_response([text])
    if (length := len(rules.prompt_ids) + len(ids)) >= chat.context:
        raise ForelensError(
            f"{transcript.where}: its {length} tokens pass the model's context of {chat.context}."
        )
    return Cursor(rules).after(ids)


def _as_written(reply: Reply, chat: Chat, rules: Rules) -> str:
    """In the model's own format, and without what its template has written already."""
    own, veil, text = rules.format, chat.template.veil, reply.text
    for end in map(chat.piece, ((token,) for token in chat.end_tokens)):
        text = text.rstrip().removesuffix(end) if text.rstrip().endswith(end) else text
    reply = replace(reply, text=text)
    shown = format_of(text, (own, *MARKED_FORMATS)) if own.closes else None
    apart = reply.apart()
    answer = apart.text
    prose, calls = parse_calls(answer)
    calls = calls if calls and chat.template.calls.are_written else []  # else they are only text
    is_as_written = reply.reasoning is None and shown in (own, None)
    if calls and is_as_written:
        syntax, would_be_reasoning = chat.template.calls.syntax, rules.opened and not shown
        is_as_written = bool(syntax and syntax.parse(answer).calls) and not would_be_reasoning
    if is_as_written:
        opening = f"{own.opens or ''}{own.label}"
        repeated = shown and own.opens and text.lstrip().startswith(own.opens)
        if rules.opened and repeated:
            text = text.lstrip().removeprefix(own.opens or "").removeprefix(own.label)
        elif shown and not (rules.opened or rules.closed or repeated):
            text = opening + text
        return veil(text, own, keep_calls=bool(calls))
    thought = veil(apart.reasoning or "")
    if calls:
        return _with_calls(thought, veil(prose.strip()), calls, chat, rules)
    return "".join(with_markers([thought] * bool(thought), [veil(answer)] * bool(answer), rules))


def _with_calls(thought: str, prose: str, calls: list[Call], chat: Chat, rules: Rules) -> str:
    """They are written by the model's own template."""
    template, harmony = chat.template, FORMATS["harmony"]
    written = template.calls.after_text([Call(**template.veil_inside(vars(one))) for one in calls])
    for end in chat.end_tokens:
        written = written.partition(chat.piece((end,)))[0]
    if calls[0].name not in written:
        raise ForelensError("A reply's tool calls cannot be put as this model would write them.")
    if not written.startswith(harmony.before_close):
        return "".join(with_markers([thought] * bool(thought), [prose + written], rules))
    # In gpt-oss a call takes the place of the answer, so any text before it is reasoning.
    thought = "\n\n".join(filter(None, [thought, prose]))
    opened = f"{harmony.opens}{harmony.label}{thought}{written}"
    return opened if thought else written.removeprefix(harmony.before_close)
