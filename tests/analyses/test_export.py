"""The exported files."""

import csv
import io
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

from analyses import Report, show
from analyses.export import to_csv
from analyses.figures import for_a_paper
from analyses.latex import tabular
from analyses.terminal.style import plain, table
from interp import ForelensError


def test_text_stays_text_in_a_spreadsheet_and_in_latex():
    frame = pd.DataFrame(
        {"the_text": ["=1+1", " @SUM(A1)", "-2", r"50% & \input{x}_$"], "number": [-1.5] * 4}
    )
    rows = list(csv.reader(io.StringIO(to_csv(frame))))
    assert rows[1:4] == [["'=1+1", "-1.5"], ["' @SUM(A1)", "-1.5"], ["'-2", "-1.5"]]
    made = table("the_text", "number")
    made.add_row(plain("[1] " + frame["the_text"][3]), "-1.5")
    assert r"the\_text & number \\" in tabular(made)
    assert r"{[}1] 50\% \& \textbackslash{}input\{x\}\_\$ & $-$1.5 \\" in tabular(made)


def test_latex_keeps_a_row_whose_text_starts_like_a_bar():
    made = table("feature", "sentence")
    made.add_row("1", plain("● First, the sum."))
    made.add_row("2", plain("Then the rest."))
    assert r"1 & ● First, the sum. \\" in tabular(made)


def test_export_writes_what_the_report_holds(copied, tmp_path):
    report = Report(copied)
    names = {path.name for path in report.export(tmp_path / "out")}
    assert {"layers.svg", "tradeoffs.pdf", "steering.tex", "probes.csv", "sentences.csv"} <= names
    assert (tmp_path / "out" / "layers.pdf").read_bytes().startswith(b"%PDF")
    rates = pd.read_csv(tmp_path / "out" / "steering.csv")["rate"].tolist()
    assert rates == pytest.approx([row["rate"] for row in report.data["steering"]])


def test_each_figure_stands_alone_at_a_columns_width(finished):
    report = Report(finished)
    drawn = dict(for_a_paper(report.data))
    assert {"behavior", "layers", "layers-late", "readers", "steering", "tradeoffs-tokens"} <= set(
        drawn
    )
    for name, figure in drawn.items():
        [ax] = figure.axes
        assert figure.get_figwidth() == 3.3 and ax.get_xlabel() and ax.has_data(), name
        assert not any(map(ax.get_title, ("left", "center"))) and not figure.get_suptitle()
    line = report.figure("layers", part="late").axes[0].lines[0]
    rows = report.tables()["probes"].query("kind == 'prediction' and part == 'late'")
    assert line.get_xydata() == pytest.approx(rows[["layer", "mae"]].to_numpy())
    assert b"/FontFile2" in drawn["layers"].as_bytes("pdf")  # TrueType, and not Type 3


def test_one_responses_trajectory_on_the_users_own_axes(finished):
    report, ax = Report(finished), Figure().add_subplot()
    trace = report.traces["test"][5]
    assert (
        report.figure("trajectory", ax, prompt=trace.prompt, response=trace.response) is ax.figure
    )
    rows = report.rows.query(f"prompt == '{trace.prompt}' and response == {trace.response}")
    [line] = [one for one in ax.lines if one.get_label() == "predicted"]
    assert line.get_ydata() == pytest.approx(rows["predicted"].tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("layer", {}, "Did you mean 'layers'"),
        ("monitor", {}, "no results"),
        ("layers", {"part": "lat"}, "Did you mean 'late'"),
        ("steering", {"part": "late"}, "takes no option 'part'"),
        ("trajectory", {"prompt": "mood"}, "21 prompts match"),
    ],
)
def test_a_figure_that_there_is_not(finished, name, options, cause):
    with pytest.raises(ForelensError, match=cause):
        Report(finished).figure(name, **options)


def test_the_latex_tables_hold_what_the_terminal_shows(finished):
    report, console = Report(finished), Console(width=200, record=True)
    show(report, console)
    shown = [re.findall(r"\d*\.?\d+", line) for line in console.export_text().splitlines()]
    tables = report.latex()
    assert {"probes", "baselines", "steering", "damage"} <= set(tables)
    for name, text in tables.items():
        for line in re.findall(r"^(?!%).* \\\\$", text.rpartition(r"\midrule")[2], re.M):
            assert re.findall(r"\d*\.?\d+", line) in shown, name
        assert re.sub(r"(?m)^%.*", "", text).isascii(), name
    layer = report.data["best_layer"]["prediction"]
    assert f"prediction, layer {layer} &" in tables["baselines"]
    assert len(tables["probes"].splitlines()) < 15
