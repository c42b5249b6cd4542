"""A result's key is made of what it read. Each of these once left a stale result, or lost one."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cli
from analyses import Report, Run, Study, compare_runs
from analyses.run.records import UNSTEERED
from interp import ForelensError, Probe, Scaffold, custom_behavior
from interp.behaviors.graders.judge import JudgeGrader
from interp.probing.sae_training import train_sae
from steering import FPCG, Continuation, ForcedAnswers, Unsteered, Vector
from tests import tiny
from tests.analyses.test_format1 import FIXTURE, assert_whole
from tests.analyses.test_staleness import SWAP, edit

VIEWS = "probe.safetensors", "vector.safetensors", "report.html"


@pytest.fixture
def own(tmp_path, small, toy_folder):
    """Settings whose files a test may overwrite."""
    model = shutil.copytree(toy_folder, tmp_path / "toy")
    return small | {"behavior": tiny.write_toy_behavior(tmp_path), "model": model}


def rates(study, method="fpcg"):
    return [row["rate"] for row in study.steer()["steering"] if row["method"] == method]


def test_the_unsteered_arms_key_is_known_without_torch():
    assert Unsteered().key == UNSTEERED


@pytest.mark.parametrize("format", ["think", "scaffold"])
def test_forced_answers_follow_a_swapped_grader(tmp_path, own, format):
    scaffold = '[scaffold]\nopening = ""\nlead_in = "</think>"\nwords = [" yes", " no"]\n'
    edit(own["behavior"], "[grader]", f"{scaffold}[grader]")
    settings = own | {"probe": "forced", "arms": "fpcg", "candidates": 6, "format": format}
    for _ in range(2):
        study = Study(tmp_path / "run", **settings)
        toward, away = rates(study)
        assert toward > 0.75 and away < 0.25
        late = study.activations("val", [1]).where(part="late").rows
        assert np.corrcoef(late["forced"], late["outcome"])[0, 1] > 0.3
        if SWAP[0] in own["behavior"].read_text():
            edit(own["behavior"], *SWAP)
    assert not (tmp_path / "run" / "vector.safetensors").exists()


def test_forced_answers_follow_a_function_that_grades_the_first_word_0(tmp_path, toy_model):
    scaffold, prompts = Scaffold("", "</think>", (" yes", " no")), tiny.toy_prompts(12)
    behavior = custom_behavior("b", "says no", prompts, lambda _, a: "no" in a, scaffold)
    study = Study(tmp_path, toy_model, behavior, format="scaffold", train=2, val=1, test=6)
    assert study.compare(FPCG(ForcedAnswers(), "toward", 6), responses=1)["rate"][0] > 0.8


def test_steering_goes_with_its_probe_and_stays_for_test_rollouts(copied, finished):
    before = Report(finished).data["steering"]
    Study(copied, cuts=1, rollouts=2).probe()
    assert Report(copied).data["steering"] == before
    Study(copied, labels="resampled").steer()
    Study(copied, cuts=2).probe()
    assert not Report(copied).data["steering"] and Report(copied).data["probes"]


def test_compare_puts_no_old_figure_beside_a_new_one(copied, finished):
    Study(copied, layers="0").probe()
    first, changed = compare_runs(finished, copied).to_dict("records")
    assert changed["layer"] == 0 and first["fpcg_spread"] > 0 and np.isnan(changed["fpcg_spread"])


def test_an_sae_counts_by_its_files(copied, tmp_path):
    study = Study(copied)
    site, rows = study.work.run.model.id.site(2), study.activations("train").layer(2)
    saes = [train_sae(rows, site, seed=seed) for seed in (0, 1)]

    def features(folder, sae=None):
        if sae:
            sae.save(tmp_path / folder / "final")
        return Study(copied, sae=tmp_path / folder / "final").features()["features"]

    first, second = features("a", saes[0]), features("b", saes[1])
    assert first != second and features("a") == first and features("a", saes[1]) == second


def test_the_views_go_when_they_no_longer_hold_and_come_back(copied, finished):
    Study(copied, pool="mean").sample()
    assert [(copied / name).exists() for name in VIEWS] == [False, True, False]
    Study(copied, train=14)
    assert not any((copied / name).exists() for name in VIEWS)
    Study(copied, train=12, pool="last")
    for kind, name in zip((Probe, Vector), VIEWS, strict=False):
        assert kind.load(copied / name).digest == kind.load(finished / name).digest


def test_an_overwritten_model_or_tokenizer_is_refused(tmp_path, own, random_folder):
    run, model = tmp_path / "run", own["model"]
    Study(run, **own).traces("val")
    (model / "README.md").write_text("No weight has changed.")
    assert Study(run).traces("val")
    edit(model / "tokenizer.json", '" up"', '" UP"')
    with pytest.raises(ForelensError, match="sampled with tokenizer"):
        Study(run)
    edit(model / "tokenizer.json", '" UP"', '" up"')
    other = tiny.untrained("llama", tiny.byte_tokenizer(words=tiny._WORDS))
    other.save_pretrained(model)
    with pytest.raises(ForelensError, match="sampled with model"):
        Study(run)


def test_an_overwritten_judge_grades_everything_again(tmp_path, own, monkeypatch):
    (judge := tmp_path / "judge").mkdir()
    (weights := judge / "model.safetensors").write_text("yes")

    def verdicts(self, questions):
        return {question: int(weights.read_text() in question) for question in questions}

    monkeypatch.setattr(JudgeGrader, "check", lambda self: None)
    monkeypatch.setattr(JudgeGrader, "_verdicts", verdicts)
    grader = 'kind = "judge"\nmodel = "judge"\ninstruction = "{answer}"'
    edit(own["behavior"], f'kind = "words"\n{SWAP[0]}', grader)
    study = Study(tmp_path / "run", **own | {"multipliers": "default", "arms": "vector"})
    assert len(study.steer()["steering_sweeps"]) == 10  # each round waits for the judge
    weights.write_text("no")
    traces = Study(tmp_path / "run", responses=5).traces("val")
    assert [trace.grade for trace in traces] == ["no" in trace.answer for trace in traces]


def test_a_new_meaning_redraws_the_instruction_and_loses_no_file(tmp_path, own, capsys):
    run = tmp_path / "run"
    study = Study(run, **own | {"arms": "instruction"})
    study.probe(), study.steer(), study.report().save_html()
    edit(own["behavior"], "says yes", "agrees at last")
    assert cli.main(["generate", str(run), "mood1 001?"]) == 0
    assert Probe.load(run / VIEWS[0]).setup.meaning == "agrees at last"
    assert Vector.load(run / VIEWS[1]) and "agrees at last" in (run / VIEWS[2]).read_text()
    assert Report(run).data["probes"] and not Report(run).data["steering"]
    before = {trace.arm for trace in Run(run).stored("steered")}
    new = [row["method"] for row in Study(run).steer()["steering"] if row["arm"] not in before]
    assert new == ["unsteered", "instruction", "instruction"]


def test_a_report_has_the_grades_of_the_function_that_was_given(tmp_path, toy_model):
    def rate(word):
        behavior = custom_behavior("b", "says it", tiny.toy_prompts(9), lambda _, a: word in a)
        study = Study(tmp_path, toy_model, behavior, train=5, val=1, test=1, max_tokens=24)
        return (study.traces("train") if word == "yes" else None, study.report().data)[1]

    yes, no = (rate(word)["distribution"]["rate"] for word in ("yes", "no"))
    assert yes != no and yes + no == pytest.approx(1)


def test_new_samples_leave_no_old_page(copied, capsys):
    trace, page = Run(copied).stored_traces("val")[0], Report(copied).save_html()
    before = page.read_text()
    assert cli.main(["branch", str(copied), "--prompt", trace.prompt, "--step", "1"]) == 0
    assert page.read_text() == Report(copied).html() != before
    Study(copied).branch(trace, 2)
    assert not page.exists()


@pytest.mark.parametrize("verb", ["grade", "branch"])
def test_a_run_of_format_1_loses_nothing(tmp_path, toy_folder, verb):
    folder = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    study = Study(folder, toy_folder)
    study.grade() if verb == "grade" else study.branch(study.traces("test")[0], 1)
    data = Report(folder).data
    data["tokens"]["steered"] -= sum(
        t.tokens_spent for t in Run(folder).stored("steered") if t.origin
    )
    assert_whole(data)
    for kind, name in zip((Probe, Vector), VIEWS, strict=False):
        assert kind.load(folder / name).digest == kind.load(FIXTURE / "run" / name).digest


def test_numpy_numbers_are_the_numbers_that_they_are(copied, finished, tmp_path):
    trace = Run(copied).stored_traces("val")[0]
    twin = shutil.copytree(finished, tmp_path / "twin")
    changes = [Continuation(trace, n(2), replaced={n(1): " so up."}) for n in (int, np.int64)]
    ours, theirs = (
        Study(folder).branches([change], 8)[0].responses
        for folder, change in zip((copied, twin), changes, strict=True)
    )
    assert ours == theirs
    assert (
        FPCG(ForcedAnswers(), candidates=np.int64(3)).key == FPCG(ForcedAnswers(), candidates=3).key
    )


def test_a_steered_shard_that_an_earlier_command_set_aside_is_drawn_again(copied, finished):
    shard = sorted((copied / "steered").iterdir())[0]
    shard.write_bytes(shard.read_bytes()[:50])
    Study(copied).sample()
    assert not Report(copied).data["steering"]
    Study(copied).run()
    assert len(Run(copied).stored("steered")) == len(Run(finished).stored("steered"))


def test_a_prompt_that_is_too_long_is_not_stored_and_can_be_left_out(tmp_path, own):
    run, prompts = tmp_path / "run", own["behavior"].with_name("prompts.txt")
    Study(run, **own).traces("train")
    prompts.write_text(prompts.read_text() + "\n" + "Why so long? " * 50)
    Study(run)
    before = (run / "manifest.json").read_text()
    with pytest.raises(ForelensError, match="--longest-prompt"):
        Study(run, train=192)
    assert (run / "manifest.json").read_text() == before
    assert len(Study(run, train=191, longest_prompt=100).prompts("train")) == 191
    with pytest.raises(ForelensError, match="no longer gives a prompt"):
        Study(run, longest_prompt=5)


def test_a_run_that_the_disk_cannot_hold_is_refused_before_it_starts(tmp_path, small, monkeypatch):
    study = Study(tmp_path, **small | {"layers": "all"})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**5))
    with pytest.raises(ForelensError, match="GB free"):
        study.sample()
    assert not Run(tmp_path).stored("traces")


@pytest.mark.parametrize("version", [3, 4, 5, 6])
def test_a_run_of_an_earlier_format_keeps_its_verdict_and_needs_nothing_again(tmp_path, version):
    fixture = FIXTURE.with_name(f"run-format-{version}")
    expected = json.loads((fixture / "expected.json").read_text())
    folder = shutil.copytree(fixture / "run", tmp_path / "run")
    for _ in range(2):
        data = Study(folder).run().data
        steering = [[row["method"], row["rate"], row["low"]] for row in data["steering"]]
        assert {name: data[name] for name in expected} | {"steering": steering} == expected
        assert not data["notes"]
        Study(folder, responses=4), Study(folder, responses=3)
    assert Study(folder).grade() == 0 and Study(folder).run().data["verdict"] == expected["verdict"]
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 7
    kept, stored = (Probe.load(one / VIEWS[0]) for one in (folder, fixture / "run"))
    torch.testing.assert_close(kept.weights, stored.weights)
