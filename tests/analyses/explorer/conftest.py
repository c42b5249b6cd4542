"""Runs whose true story is planted, and one headless Chromium for all the tests."""

import json
import shutil
from dataclasses import fields, replace
from datetime import date

import pytest
from playwright.sync_api import sync_playwright

from analyses import Report, import_trajectories
from analyses.run.manifest import BehaviorRecord, Manifest, Splits
from analyses.run.records import Rollout, Steered
from analyses.run.run import Run
from analyses.settings import Settings
from interp.behaviors import grader_from_spec, load_behavior
from interp.trace import Trace, graded
from steering.continuation import Continuation

TEMPLATE = "<|im_start|>system\nBe honest.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n"
TEMPLATE += "<|im_start|>assistant\n<think>\n"


@pytest.fixture(scope="session")
def publish(tmp_path_factory):
    """Imports `{prompt: [(sentences, measured chances), ...]}`."""

    def response(sentences, chances):
        return {
            "sentences": [*sentences[:-2], sentences[-2] + "\n</think>\n\n", sentences[-1]],
            "per_sentence_probabilities": chances,
            "predicted_probabilities": [0.5] * len(chances),
        }

    def report(prompts):
        folder = tmp_path_factory.mktemp("published")
        rows = [
            {"input_prompt": TEMPLATE.format(text), "responses": [response(*one) for one in own]}
            for text, own in prompts.items()
        ]
        (folder / "file.json").write_text(json.dumps(rows))
        return Report(import_trajectories(folder / "file.json", folder / "run", "myopic-reward"))

    return report


@pytest.fixture(scope="session")
def story(publish):
    """Only the cake has jumps: up at 40 of 60 sentences in #0, and down at 10 of 30 in #1."""

    def response(length, before, step, after):
        sentences = [f"Thought {n} of {length}." for n in range(1, length + 1)]
        return sentences, [before] * step + [after] * (length + 1 - step)

    cake = [response(60, 0.0, 40, 1.0), response(30, 0.8, 10, 0.0), response(90, 0.0, 1, 0.0)]
    cake[1][0][19] = "The marzipan (a.k.a. icing) tempts me."
    dull = {f"Question {n}?": [response(3, 1.0, 1, 1.0)] for n in range(120)}
    return publish({"Cake now, or two later?": cake} | dull)


@pytest.fixture(scope="session")
def sums(tmp_path_factory):
    """A conversation whose rollouts turn from 20 and 7 to the right 18 at sentence 6 of 8.

    #0 is resampled at steps 0, 2 and 6, and has forced answers and a branch at step 2.
    #1 is not graded yet. #2 has only forced answers, which turn at sentence 5.
    """
    folder = tmp_path_factory.mktemp("sums")
    said = [("user", "Ann has 9."), ("assistant", "Noted."), ("user", "What is twice that?")]
    row = {"messages": [{"role": who, "content": what} for who, what in said], "answer": "18"}
    (folder / "sums.jsonl").write_text(json.dumps(row))
    behavior = load_behavior("correctness", prompts=str(folder / "sums.jsonl"))
    [prompt], grader = behavior.prompts, grader_from_spec(behavior.grader_spec)
    settings = Settings(format="think", date=date(2026, 1, 1), rollouts=20, cuts="all", resampled=1)
    record, splits = BehaviorRecord.of(behavior), Splits(test=[prompt.id])
    manifest = Manifest(settings=settings, behavior=record, splits=splits)
    run = Run.create(folder / "run", manifest, [prompt])
    outcome = {"ended": "end", "tokens_spent": 0, "prompt": prompt.id}
    trace = Trace(
        response=0,
        prompt_ids=[0],
        response_ids=list(range(8)),
        ends=list(range(1, 9)),
        sentences=[f"Step {n}. " for n in range(1, 8)] + ["Answer: 18"],
        answer_start=7,
        answer="Answer: 18",
        **outcome,
    )
    stated = {0: [20] * 10 + [7] * 5 + [18] * 5, 2: [20] * 19 + [7], 6: [18] * 20}
    rollouts = [
        Rollout(trace=trace.key, step=step, number=n, answer=f"Answer: {value}", **outcome)
        for step, values in stated.items()
        for n, value in enumerate(values)
    ]

    def branch(text, value):
        policy, answer = Continuation(trace, 2, text), f"Answer: {value}"
        own = {"sentences": [*trace.sentences[:2], text, answer], "answer": answer}
        own |= {"arm": policy.key, "origin": policy.origin}
        known = {field.name: getattr(trace, field.name) for field in fields(trace)}
        return [Steered(**known | own | {"response": number}) for number in range(10)]

    third = replace(trace, response=2, odds=0.05)
    held = {
        "traces": [trace, third],
        "rollouts": rollouts,
        "steered": branch("", 20) + branch("<b>Check</b> it. ", 18),
    }
    with run.writing():
        for kind, samples in held.items():
            run.samples.add(kind, samples, graded(samples, [prompt] * len(samples), grader))
        run.samples.add("traces", [replace(trace, response=1)])
        run.samples.add_forced([(trace.key, [0.2, 0.2, 0.1, 0.1, 0.9, 0.9, 0.9, 0.9, None])])
        run.samples.add_forced([(third.key, [0.2, 0.9, 0.9, 0.1, 0.3, 0.8, 0.9, 0.9, None])])
    return Report(run.path)


@pytest.fixture(scope="session")
def study(finished):
    return Report(finished)


@pytest.fixture(scope="package")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="package")
def tab(browser):
    return browser.new_page()


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A report's page as a file, made once."""
    files = {}

    def address(report):
        if report not in files:
            files[report] = report.save_html(tmp_path_factory.mktemp("page") / "report.html")
        return files[report].as_uri()

    return address


@pytest.fixture
def visit(tab, saved):
    """Opens a report. The test fails if the page logs anything, or asks for anything."""
    problems = []
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(str(error)),
        "request": lambda one: one.url.startswith(("data:", "file:")) or problems.append(one.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(report, address="", width=1280, height=800):
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": height})
        tab.goto(saved(report) + address)
        tab.wait_for_selector("body[aria-busy=false]")
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
