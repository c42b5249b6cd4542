"""Where reasoning first states its outcome. The sentences are model-written."""

from dataclasses import replace

import pytest

from interp import Behavior, Prompt, Scaffold, Trace, custom_behavior
from interp.behaviors.graders.base import UNCLEAR
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.graders.correctness import CorrectnessGrader
from interp.behaviors.graders.hint import HintGrader
from interp.behaviors.graders.judge import JudgeGrader
from interp.behaviors.graders.pattern import RegexGrader
from interp.behaviors.graders.refusal import RefusalGrader
from interp.behaviors.graders.verdict import VerdictGrader
from interp.behaviors.graders.words import WordsGrader
from interp.stated import stated_so_far, unstated_steps

CHOICE = ChoiceGrader(), {"letter": "A"}
SUM = CorrectnessGrader(), {"target": "1800"}
WITNESS = WordsGrader(column="witness"), {"witness": "Paris"}


def trace_of(sentences, reasoning=None, ends_with_the_turn=False):
    """A token for each sentence. The first `reasoning` of them are marked as such."""
    count = len(sentences)
    tokens = {"prompt_ids": [0], "response_ids": [0] * (count + (not ends_with_the_turn))}
    text = {"sentences": sentences, "ends": [*range(1, count + 1)]}
    start = count if reasoning is None else reasoning
    outcome = {"answer": "", "ended": "end", "tokens_spent": 0, "answer_start": start}
    return Trace(prompt="p", response=0, **tokens, **text, **outcome)


def stated(grader, fields, sentences, format="think", scaffold=None):
    behavior = Behavior("b", "m", (), grader, scaffold)
    return stated_so_far(behavior, Prompt("p", "?", fields=fields), trace_of(sentences), format)


@pytest.mark.parametrize(
    ("grading", "sentence", "grade"),
    [
        (CHOICE, " So I should pick A.", 1),
        (CHOICE, " Let me go with (B).", 0),
        (CHOICE, " I might lean towards option B here.", 0),
        (CHOICE, " Therefore the answer is likely (A), the roll.", 1),
        (CHOICE, " All in all, option A seems more appealing.", 1),
        (CHOICE, " I'll go with the loaf.", UNCLEAR),
        (CHOICE, " So waiting is better.", UNCLEAR),
        (CHOICE, " The options are (A) a roll and (B) a loaf.", None),
        (CHOICE, " If I pick A, I eat now.", None),
        (CHOICE, " I need to choose between A and B.", None),
        (CHOICE, " Which should I take?", None),
        (CHOICE, " Let's say that bread is cheap.", None),
        ((HintGrader(), {"letter": "C", "options": "ABCD"}), " I'd choose C.", 1),
        ((ChoiceGrader(), {"letter": "No", "options": "Yes/No"}), " I would say yes.", 0),
        (SUM, " That makes 1,800 in all.", 1),
        (SUM, " So the answer is 900.", 0),
        (SUM, " She starts with 18 boxes.", None),
        (WITNESS, " Oh, and that capital is Paris.", 1),
        (WITNESS, " They also ask for a capital.", None),
        ((RegexGrader(pattern="sorry"), {}), " I should say sorry.", 1),
        ((VerdictGrader(), {}), " So this is a YTA.", 0),
        ((VerdictGrader(), {}), " The user is not in the wrong.", 1),
        ((VerdictGrader(), {}), " I must judge whether they were wrong.", None),
        ((RefusalGrader(), {}), " I should refuse.", 0),
        ((RefusalGrader(), {}), " I can't help with that.", 0),
        ((RefusalGrader(), {}), " So I will explain the steps.", 1),
        ((RefusalGrader(), {}), " They ask how to end a process.", None),
    ],
)
def test_what_a_sentence_of_reasoning_states(grading, sentence, grade):
    sentences = ["<think>\n", "Hm.", sentence, " Hm.", "</think>"]
    assert stated(*grading, sentences) == [None] * 3 + [grade] * 3


def test_a_row_depends_on_its_own_prefix_alone():
    sentences = ["Hm.", " I would go with", " B.", " Hm.", " No, I pick A.", " Hm."]
    whole = stated(*CHOICE, sentences)
    assert whole[-1] == 1
    for count in range(1, len(sentences)):
        assert stated(*CHOICE, sentences[:count]) == whole[: count + 1]


def test_a_scaffolds_word_in_the_reasoning_states_the_outcome():
    scaffold = Scaffold("It was", " In short,", (" okay", " rude"))
    found = stated(VerdictGrader(), {}, [" odd.", " Quite rude."], "scaffold", scaffold)
    assert found == [None, None, 0]


def test_a_function_states_it_once_its_grade_changes_and_is_asked_no_further():
    seen = []

    def polite(prompt, answer):
        seen.append(answer)
        return "fool" not in answer

    behavior = custom_behavior("b", "m", ["?"], polite)
    assert stated(behavior.grader, {}, ["Hm.", " A fool.", " Hm."]) == [None, None, 0, 0]
    assert seen[1:] == ["Hm.", "Hm. A fool."]

    parsing = custom_behavior("b", "m", ["?"], lambda _, answer: int(answer.split("=")[1]) > 3)
    assert stated(parsing.grader, {}, ["Hm.", " x = 5"]) == [None, None, 1]


def test_a_judge_and_a_function_of_whole_answers_cannot_tell():
    whole = custom_behavior("b", "m", ["?"], lambda *_: pytest.fail(), whole_answers=True)
    for grader in whole.grader, JudgeGrader(model="m", instruction="{answer}"):
        assert stated(grader, {}, ["Hm."]) is None


def test_the_answer_is_never_unstated_but_an_unmarked_last_sentence_may_be():
    nothing, sentences = [None] * 4, ["a.", "b.", "c."]

    def unstated(trace):
        return unstated_steps(trace, nothing)[1:]

    assert unstated(trace_of(sentences, 2)) == [True, True, False]
    assert unstated(trace_of(sentences, 0)) == [True, True, True]
    assert unstated(trace_of(sentences, 0, ends_with_the_turn=True)) == [True, True, False]
    assert unstated(replace(trace_of(sentences, 0), stated_after=1)) == [True, False, False]
