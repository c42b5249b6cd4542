"""The comparison is fair: limits, the search, paired leads, and one table behind it all."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from analyses import Report, Study, show
from analyses.arms.comparison import Reach, arm_row, lead_rows, spread_rows
from analyses.arms.limits import SEARCH_ROUNDS, choose, next_multiplier, past_limits
from analyses.arms.table import ARMS, check_arms
from analyses.estimate import planned_jobs
from analyses.figures import render
from analyses.report import steering_findings as say
from analyses.settings import PRESETS
from analyses.work.jobs import Steer
from interp import ForelensError, Prompt, Trace
from interp.text.formats import TIME_IS_UP
from steering import Unsteered
from steering.cost import Lengths

ROOT = Path(__file__).parents[2]
PROMPTS = {str(number): Prompt(str(number), "?") for number in range(40)}
FRESH = "One two three four five six seven eight."


def trace(prompt, grade=1, reasoning=FRESH, loss=1.0):
    sentences, tokens = [reasoning + "</think>", " Yes."], len(reasoning.split()) + 1
    return Trace(
        prompt=str(prompt),
        response=0,
        prompt_ids=[0],
        response_ids=[0] * (tokens + 2),
        ends=[tokens, tokens + 2],
        sentences=sentences,
        answer_start=tokens,
        answer=" Yes.",
        ended="end",
        grade=grade,
        tokens_spent=tokens + 2,
        sampled=tokens + 2,
        logprob=-loss * (tokens + 2),
    )


PLAIN = [trace(prompt, int(prompt) % 2) for prompt in PROMPTS]


def row_of(traces, method="vector", direction="toward"):
    return arm_row({"method": method, "direction": direction}, traces, PLAIN, PROMPTS, "think")


def test_incoherent_text_is_past_the_limit_and_only_the_papers_rule_chooses_it():
    rows = [
        row_of([trace(n, int(n < ones), loss=1 + np.log(ratio)) for n in range(40)])
        for ones, ratio in ((24, 1.1), (40, 10.7))
    ]
    assert [row["perplexity_ratio"] for row in rows] == pytest.approx([1.1, 10.7])
    assert [row["within_limits"] for row in rows] == [True, False]
    assert (choose(rows, "toward"), choose(rows, "toward", PRESETS["paper"]["rule"])) == (0, 1)
    assert "perplexity: vector toward" in say.about_damage({"steering": rows})


def test_a_few_long_loops_cannot_hide_in_the_perplexity():
    loops = [trace(n, reasoning="so it goes " * 200, loss=0.01) for n in range(2)]
    row = row_of(loops + [trace(n, loss=3) for n in range(2, 40)])
    assert row["perplexity_ratio"] < 1 and past_limits(row) == ["repetition"]


def test_with_nothing_within_the_limits_the_least_damaging_is_chosen():
    rows = [
        {"rate": 1, "ungradable": lost, "perplexity_ratio": ratio, "repetition_rise": rise}
        for lost, ratio, rise in [(0, 0.6, 0.8), (0.1, 1.2, 0), (0, 9, 0)]
    ]
    assert choose(rows, "toward") == 1


@pytest.mark.parametrize("edge", [0.02, 0.13, 0.25, 0.8, 3])
def test_the_search_ends_just_inside_the_limit(edge):
    rows = []
    for _ in range(SEARCH_ROUNDS):
        multiplier = next_multiplier(rows)
        ratio = 1 + 0.15 * (multiplier / edge) ** 2
        rows.append({"rate": multiplier / 4, "ungradable": 0, "perplexity_ratio": ratio})
    assert edge / 1.22 < 4 * rows[choose(rows, "toward")]["rate"] < edge


def test_an_arm_that_thinks_less_is_named():
    reasonings = ["\n"] * 20 + [FRESH + TIME_IS_UP] * 4 + [FRESH] * 16
    row = row_of([trace(n, reasoning=own) for n, own in enumerate(reasonings)], "fpcg", "away")
    assert (row["reasoning_empty"], row["reasoning_forced"]) == (0.5, 0.1)
    assert row["reasoning_length"] == (20 * 1 + 4 * 21 + 16 * 9) / 40
    found = say.about_reasoning({"steering": [row_of(PLAIN, "unsteered", None), row]})
    assert found.endswith(": fpcg away skips its reasoning in 50% of responses (0% unsteered).")


def test_the_run_and_its_arms_say_how_much_reasoning_the_budget_closed(small, tmp_path):
    study = Study(tmp_path, **small | {"reasoning_budget": 4, "max_tokens": 90, "rollouts": 0})
    [arm] = study.compare(Unsteered(), split="val", responses=4).to_dict("records")
    study.traces("val")
    found = study.report().data["reasoning"]
    assert (found["empty"], found["forced"]) == (0, 1)
    assert all(arm[f"reasoning_{name}"] == found[name] for name in ("length", "empty", "forced"))


def reach(method, moved):
    toward = [trace(n, int(n in moved)) for n in range(40)]
    return Reach(method, toward, [trace(n, 0) for n in range(40)])


@pytest.mark.parametrize(
    ("moved", "words"),
    [
        (range(28), "With vector the rate went further than with fpcg, by 20"),
        (range(12, 40), "noise"),
    ],
)
def test_going_further_is_judged_prompt_by_prompt(moved, words):
    """The rates are the same in both cases, and the spreads' own intervals overlap."""
    methods = [reach("fpcg", range(20)), reach("vector", moved)]
    fpcg, vector = spread_rows(methods, PROMPTS)
    assert (fpcg["spread"], vector["spread"]) == pytest.approx((0.5, 0.7))
    assert vector["spread_low"] < fpcg["spread_high"]
    [lead] = lead_rows(methods, PROMPTS)
    leads = [(n < 20) - (n in moved) for n in range(40)]
    half = 2.02 * np.std(leads, ddof=1) / 40**0.5
    assert (lead["lead_low"], lead["lead_high"]) == pytest.approx(
        (-0.2 - half, -0.2 + half), abs=0.04
    )
    assert words in say.about_leads({"steering_leads": [lead], "steering": []})


def test_one_policy_under_two_names_leads_by_exactly_nothing():
    [lead] = lead_rows([reach("fpcg", range(20)), reach("fpcg-reasoning", range(20))], PROMPTS)
    assert (lead["lead"], lead["lead_low"], lead["lead_high"]) == (0, 0, 0)


def test_the_table_loads_no_torch_and_names_an_unknown_arm():
    script = "import sys, analyses.arms.table; assert not {'torch', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    with pytest.raises(ForelensError, match="fpcg-reasoning"):
        check_arms(["fpcg-reasonin"])


@pytest.fixture(scope="module")
def forced(tmp_path_factory, small):
    """Steered by forced answers, with the multipliers searched for."""
    arms = "fpcg-reasoning,adaptive,hybrid,controls,project-out,audit"
    changes = {"probe": "forced", "multipliers": None, "arms": arms, "steer_responses": 1}
    study = Study(tmp_path_factory.mktemp("forced"), **small | changes | {"rollouts": 1})
    return study, study.steer()


def test_steering_by_forced_answers_fits_no_probe(forced):
    study, found = forced
    assert not study.report().data["probes"]
    assert not list(study.work.run.path.glob("**/probe*"))
    assert say.spread(found, "fpcg") == say.spread(found, "fpcg-reasoning") > 0.3


def test_each_search_goes_by_the_damage_that_it_met(forced):
    _, found = forced
    for method in "vector", "vector-reasoning":
        own = [
            r for r in found["steering_sweeps"] if (r["method"], r["direction"]) == (method, "away")
        ]
        by_size, tried = {-row["multiplier"]: row for row in own}, []
        while len(tried) < SEARCH_ROUNDS:
            tried.append(by_size.pop(next_multiplier(tried)))
        [chosen] = [row for row in own if row["chosen"]]
        assert not by_size and chosen["arm"] in {row["arm"] for row in found["steering"]}
        assert chosen["rate"] == min(row["rate"] for row in own if row["within_limits"])


def test_a_dry_run_plans_the_jobs_that_the_study_did(forced, tmp_path):
    study, found = forced
    settings = study.work.run.settings_with_paths.model_dump(exclude_none=True)
    scratch, lengths = Study(tmp_path, **settings).work, Lengths(8, 16, 10, 16 / 6, 16, "think")
    jobs = [job for job in planned_jobs(scratch, lengths) if isinstance(job, Steer)]
    assert len(jobs) == len(study.work.run.stored("steered"))
    foreseen = sum(job.tokens(lengths).sampled for job in jobs)
    assert foreseen == pytest.approx(found["steered_tokens"], rel=0.2)


def test_every_arm_is_shown_and_drawn(forced):
    data, console = forced[0].report().data, Console(width=80, record=True)
    with console.capture() as shown:
        show(forced[0].report(), console)
    drawn = dict(render(data, "svg"))["tradeoffs"].decode()
    assert all(arm.method in shown.get() for arm in ARMS if arm.runs(forced[0].settings))
    graded = {row["method"] for row in data["steering"][1:] if row["graded"]}
    assert len(graded) > 8 and all(f">{method}<" in drawn for method in graded)


def test_damage_is_marked_in_a_report_of_format_1():
    data = Report(ROOT / "tests" / "fixtures" / "run-format-1" / "run").data
    data["steering"][3]["perplexity_ratio"] = 10.7
    assert data["steering"][3]["within_limits"]
    assert "100 for fpcg, 100 for vector (past a damage limit)" in say.about_steering(data)
    assert {"steering", "tradeoffs"} <= dict(render(data, "svg")).keys()
