"""The page, driven in headless Chromium, and the exported files."""

import csv
import io
import json
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console

from analyses import Report, import_trajectories
from analyses.export import to_csv, to_latex
from analyses.terminal.traces import trace_view
from analyses.trace_views import pick_views

HOSTILE = "</script><script>document.title='owned'</script><img src=x>"
HOSTILE += " [bold red]x[/] \x1b[2J\x1b]0;t\x07 {{ 7*7 }}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on(
        "request",
        lambda r: (
            r.url.startswith("data:") or r.url.endswith("report.html") or problems.append(r.url)
        ),
    )

    def open_every_view(report):
        page.goto(report.save_html().as_uri())
        views = [button.get_attribute("data-view") for button in page.locator("nav button").all()]
        for view in views:
            page.click(f"nav [data-view={view}]")
            assert page.locator("main > section:visible").get_attribute("id") == view
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page, views

    yield open_every_view
    assert not problems


def published(path, prompts, text="Which?", sentences=("Hm.",)):
    def response(number):
        steps = [0.1 * ((number + step // 9) % 10) for step in range(len(sentences) + 1)]
        own = [*sentences, "</think>Answer: (A)"]
        return {
            "sentences": own,
            "per_sentence_probabilities": [*steps, number % 2],
            "predicted_probabilities": [0.5] * (len(own) + 1),
        }

    rows = [
        {
            "input_prompt": f"{n} {text}<think>",
            "base_behavior_probability": 0.5,
            "responses": list(map(response, range(10))),
        }
        for n in range(prompts)
    ]
    (path / "file.json").write_text(json.dumps(rows))
    return Report(import_trajectories(path / "file.json", path / "run", "myopic-reward"))


def test_a_computed_run(visit, copied):
    page, views = visit(Report(copied))
    assert views == [
        "overview",
        "trajectories",
        "probes",
        "features",
        "steering",
        "responses",
        "settings",
    ]
    page.click("nav [data-view=trajectories]")
    page.hover("#chart .step[data-step='2']")
    assert page.locator(".sentence.active").all_inner_texts() == [
        page.locator(".sentence").nth(2).inner_text()
    ]
    assert "Sentence 2" in page.inner_text("#reading")
    page.select_option("#order", "high")
    rates = [int(text.rstrip("%")) for text in page.locator("#prompts .chip").all_inner_texts()]
    assert len(rates) == 21 and rates == sorted(rates, reverse=True)
    page.click("nav [data-view=responses]")
    page.locator("#steered-side summary").first.click()
    assert page.locator("#steered-side details[open] .line").count() == 2
    assert page.locator("#plain-side .line").count() > 3


def test_an_imported_run(visit, data, tmp_path):
    path = data / "trajectories" / "Qwen3-14B" / "myopic_reward.json"
    page, views = visit(Report(import_trajectories(path, tmp_path, "myopic-reward")))
    assert views == ["overview", "trajectories", "probes", "settings"]
    assert "0.133" in page.locator("#overview").text_content()
    assert page.locator("#chart path.measured").count() == 10


def test_a_run_of_the_papers_size_draws_one_prompt_at_a_time(visit, tmp_path):
    page, _ = visit(
        published(tmp_path, 100, sentences=[f"Sentence number {n} goes on." for n in range(39)])
    )
    assert page.locator("#prompts li").count() == 100
    assert page.evaluate("document.querySelectorAll('*').length") < 1000


def test_text_stays_text_in_the_page_and_the_terminal(visit, tmp_path):
    report = published(tmp_path, 3, HOSTILE, [HOSTILE])
    page, _ = visit(report)
    assert "owned" not in page.title() and page.locator("#trajectories img").count() == 0
    assert HOSTILE in page.locator("#prompt-text").text_content()
    assert HOSTILE in page.locator("#sentences").text_content()
    console = Console(file=io.StringIO(), width=200)
    console.print(trace_view(pick_views(report)[0], HOSTILE))
    printed = console.file.getvalue()
    assert "\x1b" not in printed and printed.count(r"[bold red]x[/] \x1b[2J") == 3
    assert "<script" not in report._repr_html_()


def test_text_stays_text_in_a_spreadsheet_and_in_latex():
    frame = pd.DataFrame(
        {"the_text": ["=1+1", " @SUM(A1)", "-2", r"50% & \input{x}_$"], "number": [-1.5] * 4}
    )
    rows = list(csv.reader(io.StringIO(to_csv(frame))))
    assert rows[1:4] == [["'=1+1", "-1.5"], ["' @SUM(A1)", "-1.5"], ["'-2", "-1.5"]]
    assert r"50\% \& \textbackslash input\{x\}\_\$" in to_latex(frame) and r"the\_text" in to_latex(
        frame
    )


def test_export_writes_what_the_report_holds(copied, tmp_path):
    report = Report(copied)
    names = {path.name for path in report.export(tmp_path / "out")}
    assert {"layers.svg", "tradeoffs.pdf", "steering.tex", "probes.csv", "sentences.csv"} <= names
    assert (tmp_path / "out" / "layers.pdf").read_bytes().startswith(b"%PDF")
    rates = pd.read_csv(tmp_path / "out" / "steering.csv")["rate"].tolist()
    assert rates == pytest.approx([row["rate"] for row in report.data["steering"]])
