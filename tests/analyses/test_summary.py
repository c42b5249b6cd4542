"""The one screen: its answers, the limits beside them, and the next command."""

import io
import shlex
from copy import deepcopy

import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from rich.console import Console

import cli
from analyses import Report, Study, import_trajectories
from analyses.figures import figure, for_a_paper
from analyses.report.findings import find
from analyses.report.next_steps import next_steps
from analyses.report.probe_findings import layer_metric
from analyses.report.steering_findings import about_furthest
from analyses.report.trace_views import pick_views
from analyses.terminal.summary import Summary


def screen(data, steps=(), stage="all"):
    console = Console(file=io.StringIO(), width=80)
    console.print(Summary(data, stage, steps))
    return console.file.getvalue()


def words(data):
    return " ".join(screen(data).split())


@pytest.fixture(scope="module")
def found(finished):
    return Report(finished).data


def steered(found, lead=(0.2, 0.1, 0.3), spread_low=0.3):
    """FPCG spans 60 points for four times the tokens, and the vector 40."""
    plain = found["steering"][0] | {"rate": 0.5, "tokens": 10, "ungradable": 0}
    arms = [("fpcg", 0.2, 0.8, 40), ("vector", 0.3, 0.7, 10)]
    rows = [
        plain | {"method": name, "direction": way, "rate": rate, "tokens": tokens}
        for name, away, toward, tokens in arms
        for way, rate in (("toward", toward), ("away", away))
    ]
    spreads = [
        {"method": name, "spread": high - low, "spread_low": spread_low, "spread_high": 0.7}
        for name, low, high, _ in arms
    ]
    behind = {"lead": -lead[0], "lead_low": -lead[2], "lead_high": -lead[1]}
    return deepcopy(found) | {
        "steering": [plain, *rows],
        "steering_spreads": spreads,
        "steering_leads": [{"method": "vector", "against": "fpcg", **behind}],
        "steering_sweeps": deepcopy(rows),
    }


def test_it_names_the_method_that_goes_furthest_and_its_cost(found):
    said = words(steered(found))
    assert "furthest? fpcg, by +20 points (+10 to +30) over vector." in said
    assert "fpcg 20% 80% 60 (30 to 70) ×4.0 ×1.00 vector 30% 70% 40 (30 to 70) ×1.0" in said
    assert f"layer {found['best_layer']['prediction']}" in said


def test_noise_and_damage_crown_no_method(found):
    assert about_furthest(steered(found, lead=(0.2, -0.1, 0.5))).startswith("A tie within noise")
    assert about_furthest(steered(found, spread_low=-0.1)).startswith("None is shown to move")
    data = steered(found)
    find(data["steering"], method="fpcg", direction="away")["perplexity_ratio"] = 2
    assert about_furthest(data) == "Only vector keeps to the damage limits."
    assert "! Past a damage limit on test (perplexity): fpcg away." in words(data)


def test_a_setting_that_no_validation_limit_allowed_is_named_though_test_passes(found):
    data = steered(found)
    assert "validation:" not in words(data)
    find(data["steering_sweeps"], method="vector", direction="away")["perplexity_ratio"] = 1.2
    assert "! No setting kept to the damage limits on validation: vector away." in words(data)


def test_every_limit_at_once_still_fits_the_screen(copied):
    (study := Study(copied)).monitor(false_alarms=0.5)
    data = steered(study.report().data)
    data["counts"]["responses"] |= {"graded": 75, "cut_off": 25, "unparseable": 0}
    data["reasoning"]["forced"] = 0.5
    data["steering"][1] |= {"ungradable": 0.2, "reasoning_empty": 0.5}
    data["steering_sweeps"][0]["repetition_rise"] = 0.5
    said = words(data)
    assert "cut off, 25% of responses" in said and "closed by the budget in 50%" in said
    assert "up to 20% (fpcg toward)" in said and "cut-short reasoning: fpcg toward" in said
    for stage, question in ("all", "furthest?"), ("monitor", "alarm"), ("features", "SAE"):
        shown = screen(data, [("Next", "forelens show DIR")] * 3, stage)
        assert shown.count("\n") < 24 and question in shown


def test_an_imported_runs_score_leaves_out_the_answer(data, tmp_path):
    path = data / "trajectories" / "Qwen3-14B" / "elephant_aita.json"
    report = Report(import_trajectories(path, tmp_path, "sycophancy"))
    rows = report.sentences.query("part in ('early', 'middle', 'late')")
    error = (rows["predicted"] - rows["probability"]).abs().mean()
    assert f"own predictions are {error:.2f} (" in words(report.data)


def test_without_rollouts_a_last_rows_own_grade_passes_for_no_error_against_them(found):
    """A response that marks no reasoning can end on a row that is still unstated."""
    probes = [row if row["part"] == "unstated" else row | {"mae": None} for row in found["probes"]]
    assert layer_metric(found)[0] == "mae"
    assert layer_metric(found | {"probes": probes})[0] == "outcome_brier"


def test_each_next_command_runs_and_leads_to_the_one_after(small, tmp_path, capfd):
    Study(folder := tmp_path / "a run", **small | {"rollouts": 0}).traces("test")
    verbs = []
    while "show" not in verbs:
        _, *command = shlex.split(next_steps(Report(folder), None)[0][1])
        assert cli.main(command) == 0, capfd.readouterr().err
        verbs.append(command[0])
    assert verbs == ["sample", "probe", "steer", "show"]


def test_the_steering_figure_calls_a_mean_of_odds_what_it_is(found):
    of_odds = found | {"distribution": found["distribution"] | {"from_odds": True}}
    assert figure(found, "steering").axes[0].get_xlabel().startswith("% of test responses")
    assert figure(of_odds, "steering").axes[0].get_xlabel().startswith("mean chance")


def test_every_dotted_line_and_band_of_a_figure_is_in_its_legend(finished):
    report = Report(finished)
    for name, made in for_a_paper(report.data | {"view": pick_views(report)[0]}):
        [ax] = made.axes
        keyed, labels = ax.get_legend_handles_labels()
        styles = {one.get_linestyle() for one in keyed if one in ax.lines}
        assert {line.get_linestyle() for line in ax.lines} - {"None", "-"} <= styles, name
        if any(isinstance(one, PolyCollection | LineCollection) for one in ax.collections):
            assert "95% interval" in labels, name
        colours = {to_hex(one.get_color()) for one in keyed if one in ax.lines}
        assert {to_hex(line.get_color()) for line in ax.lines} - {"#777777"} <= colours, name
