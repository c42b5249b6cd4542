"""A planted sentence is found, by rollouts and by the probe."""

import numpy as np
import pandas as pd
import pytest
from rich.console import Console, Group

from analyses.sentences.importance import jumps_found, key_sentences, with_importance
from analyses.terminal import sentence_tables
from interp.text.formats import TIME_IS_UP

STEPS, ROLLOUTS, RESPONSES = 12, 40, 30


@pytest.fixture(scope="module")
def rows():
    """Response n goes from 0.2 to 0.8 at step 1 + n % 10. Then its answer says 0."""
    rng, rows = np.random.default_rng(0), []
    for n in range(RESPONSES):
        for step in range(STEPS):
            part = {0: "prompt", STEPS - 1: "answer"}.get(step, "middle")
            truth = 0 if part == "answer" else 0.8 if step > n % 10 else 0.2
            text = "[red]Wait." if step == 1 + n % 10 else "And so."
            tally = (0, 1) if part == "answer" else (rng.binomial(ROLLOUTS, truth), ROLLOUTS)
            rows.append(("test", f"p{n}", f"p{n}", 0, step, part, text, *tally, 0.0, truth))
    names = "split prompt group response step part text total count grade predicted"
    return pd.DataFrame(rows, columns=names.split()).assign(forced=np.nan)


def test_intervals_cover_the_true_change_and_start_at_each_response(rows):
    found = with_importance(rows)
    assert found.loc[found["step"] == 0, "change"].isna().all()
    later, truth = found[found["step"] > 0], found["predicted_change"].dropna()
    assert 0.95 < truth.between(later["change_low"], later["change_high"]).mean() < 1
    assert truth.abs().between(later["importance_low"], later["importance_high"]).mean() > 0.95
    assert later.query("text == '[red]Wait.'")["change"].mean() == pytest.approx(0.6, abs=0.04)


def test_no_change_is_put_on_a_sentence_whose_start_was_not_resampled(rows):
    found = with_importance(rows.assign(count=rows["count"].where(rows["step"] != 4, 0)))
    assert set(found.loc[found["change"].isna(), "step"]) == {0, 4, 5}


def test_both_rankings_hold_the_planted_sentence_and_never_the_answer(rows):
    found = with_importance(rows)
    data = {
        "key_sentences": key_sentences(found, "think", RESPONSES),
        "distribution": {"jumps": {"count": int(found["jump"].sum())}},
        "best_layer": {"prediction": 1},
        "jumps_found": jumps_found(found),
    }
    assert [row["text"] for row in data["key_sentences"]] == ["[red]Wait."] * 2 * RESPONSES
    console = Console(width=80)
    with console.capture() as shown:
        console.print(Group(*sentence_tables.key_sentences(data)))
    assert shown.get().count("[red]Wait.") == 10
    read = data["key_sentences"][-1]
    assert (read["by"], read["before"], read["after"]) == ("probe", pytest.approx(0.2), 0.8)


def test_the_probe_ranks_no_sentence_that_it_was_fitted_on_and_forced_answers_do(rows):
    found = with_importance(rows.assign(split="train", forced=rows["predicted"]))
    assert {row["by"] for row in key_sentences(found, "think")} == {"rollouts", "forced"}
    assert [row["by"] for row in jumps_found(found)] == ["forced"]


def test_the_phrase_that_closes_the_reasoning_for_the_model_is_not_ranked(rows):
    closed = rows.assign(text=rows["text"].replace("[red]Wait.", f"So I{TIME_IS_UP}\n</think>"))
    found = with_importance(closed)
    assert found.loc[found["text"].str.contains(TIME_IS_UP), "jump"].any()
    assert not any(TIME_IS_UP in row["text"] for row in key_sentences(found, "think"))


def test_a_reading_ranks_no_bare_marker(rows):
    first = rows["step"] == 1
    opened = rows.assign(
        text=rows["text"].mask(first, "<think>\n"),
        predicted=rows["predicted"].mask(rows["step"] == 0, 1.0),
    )
    ranked = key_sentences(with_importance(opened), "think")
    assert [row["text"] for row in ranked if row["by"] == "probe"] == ["[red]Wait."] * 10


def test_a_true_probe_finds_the_jumps_and_a_flat_one_none(rows):
    [true], [flat] = (
        jumps_found(with_importance(own)) for own in (rows, rows.assign(predicted=0.5))
    )
    false_alarms = true["jumps"] - RESPONSES
    assert 0 <= false_alarms <= 3 and true["first"] > 0.85 and flat["shortlisted"] == 0
    assert (true["first_by_chance"], true["shortlisted_by_chance"]) == pytest.approx((0.1, 0.3))
