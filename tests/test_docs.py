"""The docs' examples run, with the toy model standing in for the real ones."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import analyses
import cli
from interp import Probe
from tests import tiny
from tests.own_rows import toy_rows

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples" / "own_data"
PAGES = [
    ROOT / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
    *sorted(ROOT.glob("assets/*/*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page, language="(?:ba)?sh"):
    lines = re.sub(r"\\\n| 2?> \S+", " ", "".join(blocks(page, language))).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("forelens ")]


@pytest.fixture
def demo(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(finished, tmp_path / "forelens-demo")


@pytest.fixture
def shown(monkeypatch):
    """What is passed to `show`, which still has to print it."""
    seen, show = [], analyses.show
    monkeypatch.setattr(analyses, "show", lambda result: (seen.append(result), show(result)))
    return seen


def run_snippets(page, small, toy_model):
    """The names that each snippet leaves."""
    Path("claims.csv").write_text("\n".join(["claim", *tiny.toy_prompts(64)]))
    toy_rows(30).to_csv("rows.csv", quoting=1)
    for code in blocks(page, "python"):
        code = re.sub(r'"HuggingFaceTB/[^"]+"', repr(small["model"]), code)
        code = code.replace("assets/smollm3-myopia-pilot", "forelens-demo")
        code = code.replace("examples/own_data/apologies.csv", "rows.csv")
        code = code.replace("examples/own_question/", "")
        code = code.replace("model_of(probe)", "TOY")
        names = {"TOY": toy_model}
        exec(re.sub(r"(layers?)=\d+", r"\1=1", code), names)
        yield names


def outcome_brier(rows, probe):
    own = rows.where(part="reasoning", grade=[0, 1])
    return np.mean((probe(own.layer(probe.layer)).numpy() - own.rows["grade"]) ** 2)


def cell(frame, column, **where):
    return frame.loc[(frame[list(where)] == pd.Series(where)).all(axis=1), column].item()


def check_rates(frame, study, split="test"):
    """The unsteered rate is that of each prompt's first responses."""
    count = cell(frame, "responses", method="unsteered") // getattr(study.settings, split)
    grades = [trace.grade for trace in study.traces(split) if trace.response < count]
    assert cell(frame, "rate", method="unsteered") == pytest.approx(np.mean(grades))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p.stem != "serving"], ids=lambda p: p.name
)
def test_python_snippets_show_true_figures(page, demo, small, toy_model, shown):
    for names in run_snippets(page, small, toy_model):
        check_shown(shown, names)
        shown.clear()


def check_shown(shown, names):
    """Holds each frame of scores or rates against the snippet's own probes and responses."""
    for frame in (one for one in shown if isinstance(one, pd.DataFrame)):
        if "method" in frame:
            check_rates(frame, names["study"], "val" if "AskFirst" in names else "test")
        for name in set(frame.get("probe", ())) & set(names):
            if isinstance(names[name], Probe):
                found = cell(frame, "outcome_brier", probe=name, part="reasoning")
                assert found == pytest.approx(outcome_brier(names["test"], names[name]), abs=1e-5)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_parse(page):
    for words in commands(page):
        assert cli.build_parser()[0].parse_args(words).verb == words[0]


def on_the_demo(page):
    return [words for words in commands(page, "sh") if words[1:2] == ["forelens-demo"]]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if on_the_demo(p) and p.stem != "serving"], ids=lambda p: p.name
)
def test_the_commands_on_the_demo_run(page, demo, capfd):
    for words in on_the_demo(page):
        assert cli.main(words) == 0, capfd.readouterr().err
    steering = analyses.Report(demo).tables()["steering"]
    check_rates(steering, analyses.Study(demo))
    if page.stem == "steering":
        assert {"random-candidate", "fpcg-adaptive"} < set(steering["method"])
    if page.stem == "reading":
        assert pd.read_csv("figures/steering.csv")["rate"].tolist() == pytest.approx(
            steering["rate"]
        )


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"


def test_every_page_with_a_recipe_is_run_and_shows_its_files_as_they_are():
    listed = runpy.run_path(ROOT / "docs" / "run_recipes.py")["IN_ORDER"]
    with_recipes = {p.stem for p in PAGES if blocks(p, "sh") or blocks(p, "python")}
    assert with_recipes == set(listed)
    [shown] = blocks(ROOT / "docs" / "own-question.md", "toml")
    assert shown == (ROOT / "examples" / "own_question" / "agree.toml").read_text("utf-8")


def test_every_flag_that_a_page_names_exists():
    verbs = cli.build_parser()[1].values()
    known = {flag for verb in verbs for flag in verb._option_string_actions}
    for page in (one for one in PAGES if one.stem not in ("benchmarks", "architecture", "engine")):
        named = set(re.findall(r"`(--[a-z-]+)", page.read_text("utf-8")))
        assert named - known <= {"--gpu-memory-utilization", "--no-enable-chunked-prefill"}, page


def early_to_late(shown, names):
    late = names["test"].select(names["test"].rows["step"] >= names["half"])
    expected = [outcome_brier(late, probe) for probe in names["probes"].values()]
    assert shown[0]["outcome_brier"].tolist() == pytest.approx(expected, abs=1e-5)


def doubt_each_step(shown, names):
    for row, branch in zip(shown[0], names["doubted"], strict=True):
        assert all(one.sentences[row["step"]].startswith(" Wait.") for one in branch.responses)
        grades = [one.grade for one in branch.responses if one.grade is not None]
        assert row["rate"] == (pytest.approx(np.mean(grades)) if grades else None)


def ablate_each_layer(shown, names):
    assert [row["layer"] for row in shown[0]] == [0, 1, 2]
    untouched = names["study"].branch(names["trace"], names["step"]).rate
    for row in (row for row in shown[0] if row["rate"] is not None):
        assert row["rate"] - row["difference"] == pytest.approx(untouched)


def what_matters(shown, names):
    assert cell(shown[0], "change", opening="so up.") > cell(shown[0], "change", opening="so down.")


def where_to_read(shown, names):
    found = cell(shown[-1], "outcome_brier", probe="mlp_out linear")
    expected = outcome_brier(names["test"], names["probes"]["mlp_out linear"])
    assert found == pytest.approx(expected, abs=1e-5)


def enough_positives(shown, names):
    assert shown[0][0]["ones"] >= 80 and shown[0][0]["graded"] > 21 * 4


def figures_for_a_paper(shown, names):
    assert names["right"].get_xlabel() == "sentences written" and Path("figure-1.pdf").exists()
    assert "prediction, layer" in Path("table-1.tex").read_text()


CHECKS = {
    check.__name__: check
    for check in (
        early_to_late,
        doubt_each_step,
        ablate_each_layer,
        what_matters,
        where_to_read,
        enough_positives,
        figures_for_a_paper,
    )
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_scripts_show_true_figures(script, demo, monkeypatch, shown):
    monkeypatch.setattr(sys, "argv", [script.name, "forelens-demo"])
    names = runpy.run_path(script)
    assert shown or script.stem in CHECKS
    CHECKS.get(script.stem, check_shown)(shown, names)


OWN_DATA = {
    "layer_sweep": lambda shown, _: shown[0]["auroc"].max() > 0.95 and Path("layers.pdf").exists(),
    "two_vectors": lambda _, names: names["labelled"].layer == names["paired"].layer == 1,
    "import_and_steer": lambda shown, _: shown[0]["rate"][1] > shown[0]["rate"][2],
    "set_an_alarm": lambda shown, _: Probe.load("watch.safetensors").alarm.false_alarms == 0.1,
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_the_examples_on_rows_of_ones_own(script, small, tmp_path, monkeypatch, shown):
    monkeypatch.chdir(tmp_path)
    toy_rows(90).to_csv("rows.csv", quoting=1)
    monkeypatch.setattr(sys, "argv", [script.name, small["model"], "rows.csv", small["behavior"]])
    assert OWN_DATA[script.stem](shown, runpy.run_path(script))


def test_the_notebook_runs_and_shows_its_results(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)  # which the command line sets
    notebook = nbformat.read(EXAMPLES / "own_data.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [one["data"]["text/html"] for one in outputs if "text/html" in one.get("data", {})]
    rows, scores, too_few, watch, scored = pages
    assert "180 responses to 60 prompts; 47 are 1" in rows and "data:image/png" in scores
    assert "No threshold" in too_few and "at most 20%" in watch and "I am sorry" in scored
    assert any("Reading activations: 100%" in one.get("text", "") for one in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]
