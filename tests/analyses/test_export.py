"""The exported files."""

import csv
import io

import pandas as pd
import pytest

from analyses import Report
from analyses.export import to_csv
from analyses.latex import tabular
from analyses.terminal.style import plain, table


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


def test_export_writes_what_the_report_holds(copied, tmp_path):
    report = Report(copied)
    names = {path.name for path in report.export(tmp_path / "out")}
    assert {"layers.svg", "tradeoffs.pdf", "steering.tex", "probes.csv", "sentences.csv"} <= names
    assert (tmp_path / "out" / "layers.pdf").read_bytes().startswith(b"%PDF")
    rates = pd.read_csv(tmp_path / "out" / "steering.csv")["rate"].tolist()
    assert rates == pytest.approx([row["rate"] for row in report.data["steering"]])
