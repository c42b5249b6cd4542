"""A probe's readings along transcripts from elsewhere, through the model's own template."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from analyses.run.importers.transcripts import Transcript
from interp.engine import Engine, SamplingParams
from interp.engine.programs.asked import Asker
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.programs.sampling import read_residuals
from interp.engine.requests import Program
from interp.errors import ForelensError
from interp.probing.probes import Probe
from interp.text.chat import Chat
from interp.text.cursor import Cursor, Rules
from interp.text.formats import ABOUT_REASONING, MARKED_FORMATS, MARKER
from interp.text.prompt import Prompt, Scaffold
from interp.text.replies import Reply, format_of, with_markers
from interp.trace import Trace


@dataclass(frozen=True)
class Scored:
    sentences: list[str]
    readings: list[float]  # at the bare prompt, then after each sentence
    parts: list[str]  # of each reading


def score(
    transcripts: Sequence[Transcript],
    probe: Probe,
    engine: Engine,
    chat: Chat,
    *,
    scaffold: Scaffold | None = None,
    sampled: Iterable[tuple[Prompt, Trace]] = (),
    question: Callable[[Prompt], Question | None] = lambda prompt: None,
) -> list[Scored]:
    """A response that is among those `sampled` is read in the tokens that the model drew.

    Its text does not tell which those were: one text has many spellings in tokens.
    `question` gives a prompt's forced answer, for a probe that starts from one.
    """
    drawn = {_content(asked, Reply(one.text)): one for asked, one in sampled if one.response_ids}
    scaffold = scaffold if chat.format.name == "scaffold" else None
    known = [drawn.get(_content(one.prompt, one.reply)) for one in transcripts]
    traces = [
        own or _as_trace(one, chat, scaffold) for one, own in zip(transcripts, known, strict=True)
    ]

    def reading(place: int, trace: Trace) -> Program[tuple[int, Scored]]:
        start, prompt = chat.follow(trace.prompt_ids, chat.context), transcripts[place].prompt
        frame = chat.start(prompt, scaffold).rules.scaffold if scaffold else None
        asker = Asker(chat, start, frame.lead_in if frame else ())
        logits = probe.along((yield from read_residuals(trace, [probe.tap], asker)).ends[:, 0])
        # A scaffold's question follows its own count of sentences, which other text does not.
        if probe.uses_forced_answers and (known[place] or not frame) and (own := question(prompt)):
            forced = yield from forced_answers(own if frame else replace(own, start=start), trace)
            logits = probe.join(logits, np.array(forced, dtype=float))
        return place, Scored(trace.sentences, expit(logits).tolist(), trace.parts)

    programs = (reading(place, trace) for place, trace in enumerate(traces))
    params = {
        "sampling": SamplingParams.of(chat.decoding),
        "residuals_only": not probe.uses_forced_answers,
    }
    found = dict(engine.run(programs, [probe.tap], **params))  # type: ignore[arg-type]
    return [found[place] for place in range(len(traces))]


def _content(prompt: Prompt, reply: Reply) -> tuple[object, ...]:
    return prompt.system, prompt.turns, prompt.text.strip(), reply.reasoning, reply.text.strip()


def _as_trace(transcript: Transcript, chat: Chat, scaffold: Scaffold | None) -> Trace:
    """The response as the sampler would have followed it, had the model written it."""
    prompt_ids, reply = chat.prompt_ids(transcript.prompt), transcript.reply
    if scaffold and (reply.text.startswith(scaffold.opening) or scaffold.lead_in in reply.text):
        prompt_ids += chat.encode(scaffold.opening)
        reply = replace(reply, text=reply.text.removeprefix(scaffold.opening))
    rules = replace(chat.follow(prompt_ids, chat.context).rules, budget=None)
    _require_known_markers(transcript, chat)
    text = _as_written(reply, chat, rules)
    cursor = _followed(transcript, text, chat, rules)
    is_cut_off = cursor.answer_start is None and not scaffold
    if is_cut_off or (scaffold and scaffold.lead_in in text):
        ended = Cursor(replace(rules, limit=len(cursor.tokens))).after(cursor.tokens)
        return Trace.of(ended, transcript.prompt.id, 0, tokens_spent=0)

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


def _require_known_markers(transcript: Transcript, chat: Chat) -> None:
    """Or the reasoning would be read as the answer."""
    reply = transcript.reply.apart((chat.format, *MARKED_FORMATS))
    for marker in MARKER.finditer(reply.text.strip() if reply.reasoning is None else ""):
        is_a_boundary = "/" in marker[0] or "end" in marker[0].lower() or not marker.start()
        if ABOUT_REASONING.search(marker[0]) and is_a_boundary:
            raise ForelensError(
                f"{transcript.where}: {marker[0]!r} is a marker of no known format. Keep the "
                "reasoning between <think> and </think>, or in a column `reasoning`, even if empty."
            )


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
    if reply.reasoning is None and shown in (own, None):
        opening = f"{own.opens or ''}{own.label}"
        repeated = shown and own.opens and text.lstrip().startswith(own.opens)
        if rules.opened and repeated:
            text = text.lstrip().removeprefix(own.opens or "").removeprefix(own.label)
        elif shown and not (rules.opened or rules.closed or repeated):
            text = opening + text
        return veil(text, own)
    reply = reply.apart()
    reasoning, answer = ([veil(part)] if part else [] for part in (reply.reasoning, reply.text))
    return "".join(with_markers(reasoning, answer, rules))
