"""The early-exit curve, on responses of the toy language, whose probabilities are known."""

import random
from itertools import product

import pandas as pd
import pytest

from analyses.figures import early_exit
from analyses.report.sentence_findings import about_early_exit
from analyses.sentences.early_exit import early_exit_rows
from interp import Trace
from tests import tiny

PATHS = list(product(tiny.MOODS, *[[f" so{shift}." for shift in tiny.SHIFTS]] * tiny.SENTENCES))


def readings(mood, *sentences):
    return [tiny.true_probability(mood, "".join(sentences[:n])) for n in range(len(sentences) + 1)]


@pytest.fixture(scope="module")
def curve():
    """The probe is the truth. Forced answers always say yes, with no doubt."""
    rng, traces, rows = random.Random(0), {"val": [], "test": []}, []
    for split, number in product(traces, range(len(PATHS) * 12)):
        _, *sentences = path = PATHS[number % len(PATHS)]
        truth = readings(*path)
        grade, prompt = int(rng.random() < truth[-1]), f"{split}{number}"
        tokens = {"prompt_ids": [0], "response_ids": [0] * 12, "ends": [3, 6, 9, 10, 12]}
        outcome = {"answer": "", "ended": "end", "tokens_spent": 12, "grade": grade}
        text = {"sentences": [*sentences, "</think>", " yes."], "answer_start": 10}
        traces[split].append(Trace(prompt=prompt, response=0, **tokens, **outcome, **text))
        rows += [(split, prompt, prompt, 0, p, 1.0) for p in [*truth, truth[-1], grade]]
    columns = ["split", "prompt", "group", "response", "predicted", "forced"]
    return early_exit_rows(pd.DataFrame(rows, columns=columns), traces)


def closed_form(threshold):
    saved = agreement = 0
    for path in PATHS:
        sure = [max(p, 1 - p) for p in readings(*path)]
        step = next((n for n in (1, 2, 3) if sure[n] >= threshold), None)
        saved += (10 - 3 * step) / 10 if step else 0
        agreement += sure[step] if step else 1
    return saved / len(PATHS), agreement / len(PATHS)


def test_the_curve_is_the_closed_form(curve):
    for row in (row for row in curve if row["rule"] == "probe"):
        saved, agreement = closed_form(row["threshold"])
        assert row["saved"] == pytest.approx(saved)
        assert row["agreement"] == pytest.approx(agreement, abs=0.03)


def test_the_threshold_is_the_lowest_that_keeps_the_answers(curve):
    [chosen] = [row for row in curve if row["chosen"] and row["rule"] == "probe"]
    assert closed_form(chosen["threshold"])[1] > 0.94 > closed_form(chosen["threshold"] - 0.1)[1]
    assert f"'probe' saves {100 * chosen['saved']:.0f}%" in about_early_exit({"early_exit": curve})


def test_a_rule_that_is_sure_and_wrong_gets_no_threshold(curve):
    own = [row for row in curve if row["rule"] in ("forced", "budget")]
    assert not any(row["chosen"] for row in own)
    assert [row["saved"] for row in own if row["rule"] == "budget"] == pytest.approx(
        [0.7, 0.4, 0.1]
    )
    assert [row["agreement"] for row in own] == pytest.approx([0.5] * len(own), abs=0.04)
    assert len(early_exit({"early_exit": curve}).legends[0].texts) == 6
