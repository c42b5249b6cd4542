"""How long a run's responses are, or are expected to be before it has any."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

import numpy as np
from scipy.stats import lognorm

from analyses.run.run import Run
from analyses.settings import Settings
from analyses.work.grading import stored_behavior
from interp.behaviors import Behavior, Grader, Prompt
from interp.trace import Trace
from steering.cost import Lengths

_MOST_TRACES = 20  # to ask the grader about
_MOST_WORDS = 100  # of an answer, at which to ask whether its grade is settled
_TOKENS_IN_A_SENTENCE = 16
# Fitted to the 1,800 responses of three reasoning models that were published with the paper.
_USUAL_LENGTHS = lognorm(s=0.74, scale=505)


def expected_length(so_far: float, settings: Settings, behavior: Behavior) -> float:
    """Of an unfinished response: the mean of the usual lengths that are longer, up to the limit."""
    if settings.format == "scaffold" and behavior.scaffold:
        return max(so_far, (behavior.scaffold.sentences + 1) * _TOKENS_IN_A_SENTENCE)
    lengths = np.arange(so_far, settings.max_tokens)
    return so_far + float((_USUAL_LENGTHS.sf(lengths) / _USUAL_LENGTHS.sf(so_far)).sum())


def lengths_of(
    traces: Sequence[Trace], response: float, format: str | None, settled: float = 1
) -> Lengths:
    """For responses of a mean length, in the proportions of `traces`."""
    if not (traces := [trace for trace in traces if trace.ends]):
        reasoning = response * (format != "none")
        return Lengths(0, response, reasoning, _TOKENS_IN_A_SENTENCE, response, format or "none")
    return Lengths(
        prompt=fmean(len(trace.prompt_ids) for trace in traces),
        response=response,
        reasoning=response * fmean(t.reasoning_sentences / len(t.ends) for t in traces),
        sentence=sum(len(t.response_ids) for t in traces) / sum(len(t.ends) for t in traces),
        until_settled=response * settled,
        format=format or "none",
    )


def lengths_in(run: Run, batch_rows: int) -> tuple[Lengths, bool]:
    """And whether they are the run's own, from enough responses to have outlasted a first batch."""
    settings, behavior = run.settings, stored_behavior(run.manifest.behavior)
    traces = [trace for trace in run.stored("traces") if trace.response_ids]
    if len(traces) < min(2 * batch_rows, settings.val * settings.responses):
        return lengths_of([], expected_length(0, settings, behavior), settings.format), False
    settled = share_until_settled(traces, run.all_prompts, behavior.grader)
    return lengths_of(traces, fmean(t.length for t in traces), settings.format, settled), True


def share_until_settled(
    traces: Sequence[Trace], prompts: Mapping[str, Prompt], grader: Grader
) -> float:
    """How much of a response a rollout has to write."""

    def of(trace: Trace) -> float:
        answer, prompt = trace.answer or "", prompts[trace.prompt]
        ends = (word.end() for word in islice(re.finditer(r"\S+\s", answer), _MOST_WORDS))
        needed = next((n for n in ends if grader.settled(prompt, answer[:n])), len(answer))
        return 1 - (len(answer) - needed) / max(1, len(trace.text))

    return fmean([of(trace) for trace in traces[:_MOST_TRACES] if trace.prompt in prompts] or [1])
