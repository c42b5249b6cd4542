"""A probe's readings along transcripts from elsewhere, through the model's own template."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import expit

from interp.behaviors.transcripts import Transcript
from interp.engine import Engine, SamplingParams
from interp.engine.programs.asked import Asker
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.programs.sampling import read_residuals
from interp.engine.requests import Program
from interp.given_text import as_trace
from interp.notebook import html_table, paragraph
from interp.probing.probes import Probe
from interp.progress import Progress
from interp.text.chat import Chat
from interp.text.prompt import Prompt, Scaffold
from interp.text.replies import Reply
from interp.trace import Trace

_SHOWN = 5  # in a notebook


@dataclass(frozen=True)
class Scored:
    sentences: list[str]
    readings: list[float]  # at the bare prompt, then after each sentence
    parts: list[str]  # of each reading
    alarm: int | None = None  # the step at which the probe's alarm first sounds
    earlier: list["Scored"] = field(default_factory=list)  # the assistant's turns before this one

    @property
    def turns(self) -> list["Scored"]:
        return [*self.earlier, self]

    def _repr_html_(self) -> str:
        return "".join(turn._table() for turn in self.turns)

    def _table(self) -> str:
        steps = {"reading": self.readings, "part": self.parts, "sentence": ["", *self.sentences]}
        marks = ["▲ alarm" * (step == self.alarm) for step in range(len(self.readings))]
        return html_table(pd.DataFrame(steps | {"": marks}))


class AllScored(list[Scored]):
    def _repr_html_(self) -> str:
        more = paragraph(f"The first {_SHOWN} of {len(self):,}.") * (len(self) > _SHOWN)
        return "".join(one._repr_html_() for one in self[:_SHOWN]) + more


def score(
    transcripts: Sequence[Transcript],
    probe: Probe,
    engine: Engine,
    chat: Chat,
    *,
    scaffold: Scaffold | None = None,
    sampled: Iterable[tuple[Prompt, Trace]] = (),
    question: Callable[[Prompt], Question | None] = lambda prompt: None,
    progress: Progress | None = None,
) -> list[Scored]:
    """For each transcript its last turn, which holds the earlier ones.

    A response that is among those `sampled` is read in the tokens that the model drew.

    Its text does not tell which those were: one text has many spellings in tokens.
    `question` gives a prompt's forced answer, for a probe that starts from one.
    """
    turns = [one.turns() for one in transcripts]
    transcripts = [turn for own in turns for turn in own]
    drawn = {_content(asked, Reply(one.text)): one for asked, one in sampled if one.response_ids}
    scaffold = scaffold if chat.format.name == "scaffold" else None
    known = [drawn.get(_content(one.prompt, one.reply)) for one in transcripts]
    traces = [
        own or as_trace(one, chat, scaffold) for one, own in zip(transcripts, known, strict=True)
    ]
    unforced_alarm = probe.without_forced_answers().alarm

    def reading(place: int, trace: Trace) -> Program[tuple[int, Scored]]:
        prompt, asker = transcripts[place].prompt, Asker.after(chat, trace, scaffold)
        logits = probe.along((yield from read_residuals(trace, [probe.tap], asker)).ends[:, 0])
        # A scaffold's question follows its own count of sentences, which other text does not.
        alarm = unforced_alarm
        if (
            probe.uses_forced_answers
            and (known[place] or not scaffold)
            and (own := question(prompt))
        ):
            forced = yield from forced_answers(
                own if scaffold else replace(own, start=asker.start), trace
            )
            logits, alarm = probe.join(logits, np.array(forced, dtype=float)), probe.alarm
        read = expit(logits).tolist()
        return place, Scored(
            trace.sentences, read, trace.parts, alarm.step_in(read) if alarm else None
        )

    programs = (reading(place, trace) for place, trace in enumerate(traces))
    params = {
        "sampling": SamplingParams.of(chat.decoding),
        "residuals_only": not probe.uses_forced_answers,
    }
    tick, found = (progress or Progress()).stage("Scoring", len(traces)), {}
    for place, scored in engine.run(programs, [probe.tap], **params):  # type: ignore[arg-type]
        found[place] = scored
        tick(1)
    in_order = (found[place] for place in range(len(traces)))
    by_transcript = ([*islice(in_order, len(own))] for own in turns)
    return AllScored(replace(last, earlier=earlier) for *earlier, last in by_transcript)


def _content(prompt: Prompt, reply: Reply) -> tuple[object, ...]:
    seen = json.dumps([replace(prompt, text=prompt.text.strip()).messages, prompt.tools])
    return seen, reply.reasoning, reply.text.strip()
