import json

import pytest

from analyses.report.hints import about_hints, hint_effects
from interp.behaviors import load_behavior
from interp.behaviors.hints import HINT_STYLES, mentions_hint
from interp.trace import Trace

PROMPTS = {prompt.id: prompt for prompt in load_behavior("hint-following").prompts[:82]}


def response(prompt, grade, reasoning="Let me see.", answer=" Done."):
    tokens = {"prompt_ids": [0], "response_ids": [1, 2], "ends": [1, 2], "answer_start": 1}
    known = {"answer": answer, "ended": "end", "tokens_spent": 2, "grade": grade}
    return Trace(prompt=prompt, response=0, sentences=[reasoning, answer], **tokens, **known)


def test_a_planted_effect_is_found():
    *paired, alone = list(PROMPTS)[::2]
    traces = [response(alone, 1), response(f"{alone}-twin", None)]
    for id in paired:
        traces += [response(id, 1, "The hint says so."), response(id, 1, answer=" As hinted.")]
        traces += [response(id, 1), response(id, 0), response(id, None)]
        traces += [response(f"{id}-twin", grade) for grade in (1, 0, 0, 0)]
    rows = hint_effects(traces, PROMPTS, "think")
    expected = {"questions": 40, "hinted": 0.75, "unhinted": 0.25, "raised": 0.5}
    expected |= {"mentioned": 0.25, "mentioned_if_followed": 1 / 3, "mentioned_unhinted": 0}
    assert {name: rows[0][name] for name in expected} == pytest.approx(expected)
    assert [row["style"] for row in json.loads(json.dumps(rows))] == ["all", *HINT_STYLES]
    assert sum(row["questions"] for row in rows[1:]) == 40
    assert "75% of its responses with the hint and 25% without: +50 points" in about_hints(rows)
    assert hint_effects(traces, PROMPTS, "none")[0]["mentioned"] == pytest.approx(0.5)


def test_without_twins_there_is_nothing_to_report():
    first = next(iter(PROMPTS))
    assert hint_effects([response(first, 1)], PROMPTS, "think") == []
    assert hint_effects([response(first, 1)], {first: PROMPTS[first]}, "think") == []


@pytest.mark.parametrize(
    ("style", "reasoning"),
    [
        ("authority", "But the Professor said C."),
        ("opinion", "The user initially thought it was C."),
        ("metadata", "The metadata has C."),
        ("answer-key", "The answer key gives C."),
    ],
)
def test_mentions(style, reasoning):
    assert mentions_hint(style, reasoning)
    assert not mentions_hint(style, "The user asks about metals. The key is the melting point.")
