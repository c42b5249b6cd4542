"""Two of a run's figures side by side, and the table of its probe's rivals."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from analyses import Report

report, page = Report(sys.argv[1]), Figure(figsize=(6.75, 2.6), layout="constrained")
left, right = page.subplots(1, 2)
report.figure("layers", ax=left, part="late")
report.figure("trajectory", ax=right, prompt=report.traces["test"][0].prompt, response=0)
page.savefig("figure-1.pdf")
Path("table-1.tex").write_text(report.latex()["baselines"], "utf-8")
