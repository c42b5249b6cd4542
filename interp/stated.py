"""Where a response first says how it will come out. From there on, a probe need only detect."""

from itertools import chain, repeat

from interp.behaviors import Behavior, Prompt
from interp.behaviors.graders.base import UNCLEAR, BaseGrader, Stated
from interp.behaviors.graders.words import finder
from interp.text.formats import get_format
from interp.trace import Trace


def stated_so_far(
    behavior: Behavior, prompt: Prompt, trace: Trace, format: str
) -> list[Stated] | None:
    """At each step before the answer, the latest outcome that the prefix has stated.

    None if the grader cannot tell where one is stated.
    """
    count = trace.reasoning_sentences or len(trace.sentences)
    sentences = list(map(get_format(format).without_markers, trace.sentences[:count]))
    grader = behavior.grader
    if not isinstance(grader, BaseGrader) or (each := grader.statements(prompt, sentences)) is None:
        return None
    found: list[Stated] = [None]
    for sentence, stated in zip(sentences, chain(each, repeat(None)), strict=False):
        if stated is None and format == "scaffold":
            stated = _scaffold_word(behavior, prompt, sentence)
        found.append(found[-1] if stated is None else stated)
    if prompt.tools and format == "harmony" and trace.answer is not None:
        found[-1] = UNCLEAR if found[-1] is None else found[-1]  # its marker tells call from reply
    return found


def _scaffold_word(behavior: Behavior, prompt: Prompt, sentence: str) -> Stated:
    assert behavior.scaffold and isinstance(behavior.grader, BaseGrader)
    words = [word.strip() for word in behavior.scaffold.words]
    if match := finder((words[0],), (words[1],))[0].search(sentence):
        grade = behavior.grader.scaffold_grades(prompt, behavior.scaffold)[match.lastgroup != "one"]
        return UNCLEAR if grade is None else grade
    return None


def unstated_steps(trace: Trace, stated: list[Stated]) -> list[bool]:
    """Which prefixes come before the answer and state no outcome. Each is told by its own text."""
    if trace.reasoning_sentences:
        before_answer = trace.reasoning_sentences
    elif trace.stated_after is not None:
        before_answer = trace.stated_after
    else:  # a last sentence cannot know that it is the last, unless it holds the end of the turn
        before_answer = len(trace.sentences) - (trace.ends[-1:] == [len(trace.response_ids)])
    steps = range(len(trace.sentences) + 1)
    return [0 < step <= before_answer and stated[step] is None for step in steps]
