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
from interp.text.formats import MARKED_FORMATS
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
    ids, _ = chat.template.encode_response([_as_written(reply, chat, rules)])
    if len(prompt_ids) + len(ids) >= chat.context:
        raise ForelensError(
            f"{transcript.where}: its {len(prompt_ids) + len(ids)} tokens pass the model's context "
            f"of {chat.context}."
        )
    # A last sentence that has no closing mark is read at the end of the turn, if the turn ended.
    cursor = Cursor(rules).after(ids)
    if ids and (cursor.answer_start is None or scaffold):
        cursor = Cursor(replace(rules, limit=len(ids))).after(ids)
    else:
        cursor.push(chat.tokenizer.eos_token_id)
    return Trace.of(cursor, transcript.prompt.id, 0, tokens_spent=0)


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
