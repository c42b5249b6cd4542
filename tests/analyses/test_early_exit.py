"""The early-exit curve, on responses of the toy language, whose probabilities are known."""

import random
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from analyses.figures import sheet
from analyses.report.sentence_findings import about_early_exit
from analyses.sentences.early_exit import early_exit_rows
from interp import Trace
from tests import tiny

PATHS = list(product(tiny.MOODS, *[[f" so{shift}." for shift in tiny.SHIFTS]] * tiny.SENTENCES))


def readings(mood, *sentences):
    return [tiny.true_probability(mood, "".join(sentences[:n])) for n in range(len(sentences) + 1)]


@pytest.fixture(scope="module")
def responses():
    """The probe is the truth. Forced answers take its side, with no doubt."""
    rng, traces, rows = random.Random(0), {"val": [], "test": []}, []
    for split, number in product(traces, range(len(PATHS) * 12)):
        _, *sentences = path = PATHS[number % len(PATHS)]
        truth = readings(*path)
        grade, prompt = int(rng.random() < truth[-1]), f"{split}{number}"
        tokens = {"prompt_ids": [0], "response_ids": [0] * 12, "ends": [3, 6, 9, 10, 12]}
        outcome = {"answer": "", "ended": "end", "tokens_spent": 12, "grade": grade}
        text = {"sentences": [*sentences, "</think>", " yes."], "answer_start": 10}
        traces[split].append(Trace(prompt=prompt, response=0, **tokens, **outcome, **text))
        rows += [(split, prompt, prompt, 0, p, float(p > 0.5)) for p in [*truth, truth[-1], grade]]
    columns = ["split", "prompt", "group", "response", "predicted", "forced"]
    return pd.DataFrame(rows, columns=columns), traces


@pytest.fixture(scope="module")
def curve(responses):
    return early_exit_rows(*responses)


def closed_form(threshold):
    saved = agreement = 0
    for path in PATHS:
        sure = [max(p, 1 - p) for p in readings(*path)]
        step = next((n for n in (1, 2, 3) if sure[n] >= threshold), None)
        saved += (10 - 3 * step) / 10 if step else 0
        agreement += sure[step] if step else 1
    return saved / len(PATHS), agreement / len(PATHS)


def test_the_curve_is_the_closed_form(curve):
    for row in (row for row in curve if row["rule"] == "probe-then-ask"):
        saved, agreement = closed_form(row["threshold"])
        assert row["saved"] == pytest.approx(saved)
        assert row["agreement"] == pytest.approx(agreement, abs=0.03)


def test_the_threshold_is_the_lowest_that_keeps_the_answers(curve):
    [chosen] = [row for row in curve if row["chosen"] and row["rule"] == "probe-then-ask"]
    assert closed_form(chosen["threshold"])[1] > 0.94 > closed_form(chosen["threshold"] - 0.1)[1]
    assert f"'probe-then-ask' saves {100 * chosen['saved']:.0f}%" in about_early_exit(
        {"early_exit": curve}
    )


def test_a_lead_is_over_the_budget_that_saves_as_much(curve):
    [chosen] = [row for row in curve if row["chosen"] and row["rule"] == "probe-then-ask"]
    budgets = [row for row in curve if row["rule"] == "budget"][::-1]
    saved, kept = ([row[name] for row in budgets] for name in ("saved", "agreement"))
    assert saved == pytest.approx([0.1, 0.4, 0.7])
    points = [(0, 1), *zip(saved, kept, strict=True)]
    lines = [
        np.interp(chosen["saved"], *zip(*two, strict=True), 0, 0) for two in combinations(points, 2)
    ]
    expected = chosen["agreement"] - max(lines)
    assert chosen["lead"] == pytest.approx(expected) and chosen["lead_low"] > 0


def test_a_rule_that_is_sure_at_once_gets_no_threshold(curve):
    assert not any(row["chosen"] for row in curve if row["rule"] == "forced")
    assert len(sheet({"early_exit": curve}, "early_exit").legends[0].texts) == 5


def test_only_answers_that_the_model_gave_count(responses):
    rows, traces = responses
    assert early_exit_rows(rows.assign(forced=np.nan), traces) == []


def test_a_probe_that_reads_nothing_is_not_advertised(responses):
    rows, traces = responses
    noise = rows.assign(predicted=np.random.default_rng(0).random(len(rows)))
    found = early_exit_rows(noise, traces)
    assert any(row["chosen"] and row["saved"] for row in found)
    assert about_early_exit({"early_exit": found}).startswith("No rule is shown")
