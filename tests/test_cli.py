import json
import logging
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gguf
import pytest

import cli
from analyses import Report, Study
from analyses.settings import Hardware, Settings

CASES = Path(__file__).parent / "cases" / "grading.jsonl"


@pytest.fixture
def forelens(capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def call(*words, code=0):
        capfd.readouterr()
        assert cli.main(list(map(str, words))) == code
        out, err = capfd.readouterr()
        return err if code else json.loads(out) if "--json" in words else out

    yield call
    logging.disable(logging.NOTSET)


def test_a_run_from_a_toml_file_prints_one_document_and_leaks_nothing(tmp_path, small, finished):
    config = "".join(
        f"{name.replace('_', '-')} = {json.dumps(value)}\r\n" for name, value in small.items()
    )
    (tmp_path / "study.toml").write_text(
        config.replace("train = 12", "train = 50"), encoding="utf-8-sig"
    )
    words = [cli.__file__, "run", "run", "--config", "study.toml", "--train", "12", "--json"]
    done = subprocess.run(
        [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    data = json.loads(done.stdout)
    assert data == json.loads(json.dumps(Report(finished).data))
    assert {(row["method"], row["direction"]) for row in data["steering"]} >= {
        ("unsteered", None),
        ("fpcg", "toward"),
        ("fpcg", "away"),
        ("vector", "toward"),
        ("vector", "away"),
    }
    assert {row["kind"] for row in data["probes"]} == {"prediction", "detection", "sae"}
    progress = r"[A-Z][\w -]+(\.\.\.|: \d.*|: still working)|Explorer: .*"
    progress += r"|One prompt, as the model will see it:|mood\d \d+\?<think>"
    assert [line for line in done.stderr.splitlines() if not re.fullmatch(progress, line)] == []
    assert data["verdict"]["predicts"] is None  # on 5 test prompts


def test_a_probe_that_reads_nothing_is_named_before_steering(small, tmp_path, capfd):
    options = small | {"test_responses": 1, "rollouts": 0, "arms": "fpcg"}
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    assert cli.main(["steer", str(tmp_path), *flags, "--json"]) == 0
    out, err = capfd.readouterr()
    assert err.index("steering by it may move nothing") < err.index("Steering...")
    assert {row["method"] for row in json.loads(out)["steering"]} == {"unsteered", "fpcg"}


def test_a_deeply_nested_config_is_one_line(forelens, tmp_path):
    (tmp_path / "deep.toml").write_text("layers = " + "[" * 5000 + "]" * 5000)
    assert "nested too deeply" in forelens("run", "x", "--config", tmp_path / "deep.toml", code=2)


def test_help_and_reports_import_no_torch(finished):
    script = "import sys, cli; cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    for words in ([], ["show", str(finished)], ["behaviors"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        )
        assert done.stdout and not done.stderr


@pytest.mark.parametrize("verb", cli.VERBS)
def test_each_verbs_example_parses(verb):
    words = shlex.split(cli.VERBS[verb][1].partition(">>")[0])
    parser, verbs = cli.build_parser()
    assert parser.parse_args(words).verb == verb
    assert f"forelens {verb}" in verbs[verb].format_help()


@pytest.mark.parametrize("verb", cli.VERBS)
def test_help_has_a_dozen_options_and_says_where_the_rest_are(verb, capsys):
    def listed(flag):
        with pytest.raises(SystemExit):
            cli.main([verb, flag])
        text = capsys.readouterr().out
        return text, set(re.findall(r"^ {0,2}(--[\w-]+)", text, re.M))

    text, first = listed("--help")
    assert len(first) <= 12
    if verb in cli.FIRST_OPTIONS:
        assert f"forelens {verb} --help-all" in text and first < listed("--help-all")[1]


@pytest.mark.parametrize("verb", ["sample", "probe", "features", "monitor", "steer", "report"])
def test_a_stage_ends_on_one_screen_and_all_adds_its_tables(forelens, copied, verb, monkeypatch):
    monkeypatch.chdir(copied.parent)
    brief = forelens(verb, "run")
    assert brief.count("\n") < 24 and max(map(len, brief.splitlines())) <= 80
    for question in "How often?", "read ahead?", "steers furthest?", "Next, ", "run --all":
        assert question in brief
    assert "Brier" not in brief and forelens(verb, "run", "--all").startswith(brief)
    assert forelens(verb, "run", "--json") == forelens(verb, "run", "--json", "--all")


@pytest.mark.parametrize(
    "verb", ["sample", "probe", "features", "steer", "report", "show", "grade"]
)
def test_each_verb_fits_80_columns_in_a_pipe_and_has_json(forelens, copied, verb, monkeypatch):
    monkeypatch.chdir(copied.parent)
    printed = forelens(verb, "run", *["--all"] * (verb != "show"))
    assert "says yes" in printed and "\x1b" not in printed and "…" not in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert forelens(verb, copied, "--json")["meaning"] == "says yes"


def test_every_arm_and_the_gguf_export(forelens, copied, tmp_path):
    more = "--arms", "all", "--targets", "0.3", "--candidates", "2,3", "--gguf", tmp_path / "v.gguf"
    data = forelens("steer", copied, *more, "--json")
    assert {row["method"] for row in data["steering"]} == {
        *("unsteered", "fpcg", "vector", "vector-reasoning", "probe-direction", "sae-feature"),
        *("fpcg-reasoning", "fpcg-adaptive", "adaptive-reasoning", "hybrid"),
        *("fpcg-detection", "fpcg-activations", "fpcg-opening", "fpcg-target", "project-out"),
        *("best-of-n", "instruction", "random-candidate", "random-vector"),
    }
    chosen = {(row["method"], row["arm"]) for row in data["steering_sweeps"] if row["chosen"]}
    assert len(chosen) == 12 and chosen <= {(row["method"], row["arm"]) for row in data["steering"]}
    assert {row["method"] for row in data["audit"]} == {"fpcg", "fpcg-reasoning", "hybrid"}
    assert gguf.GGUFReader(tmp_path / "v.gguf").tensors[0].name == "direction.1"
    assert "…" not in forelens("report", copied, "--all")
    assert forelens("report", copied).count("\n") < 24


def test_show_filters(forelens, finished):
    shown = forelens("show", finished, "--grade", 0, "--split", "test", "--count", 99, "--json")[
        "traces"
    ]
    assert shown and {(trace["grade"], trace["split"]) for trace in shown} == {(0, "test")}
    assert "end of reasoning" in forelens("show", finished)
    assert "✗" in forelens("show", finished, "--method", "fpcg", "--direction", "away")


def test_generate(forelens, copied):
    found = forelens(
        "generate", copied, "mood1 999?", "--direction", "toward", "--candidates", 8, "--json"
    )
    assert " yes" in found["sentences"][-1]["text"] and len(found["sentences"][1]["rejected"]) == 7
    assert "end of reasoning" in forelens("generate", copied, "mood1 999?")


def test_generate_from_a_probes_file_is_as_from_its_run(forelens, copied, toy_folder):
    messages = json.dumps([{"role": "user", "content": "mood1 999?"}])
    steered = "--direction", "away", "--candidates", 4, "--json"
    from_run = forelens("generate", copied, "mood1 999?", *steered)
    from_file = forelens(
        "generate", copied / "probe.safetensors", messages, "--model", toy_folder, *steered
    )
    for ours, theirs in zip(from_file["sentences"], from_run["sentences"], strict=True):
        assert (ours["text"], ours["reading"]) == (
            theirs["text"],
            pytest.approx(theirs["reading"], abs=1e-5),
        )
    assert " no" in from_run["sentences"][-1]["text"]


def test_score_gives_a_runs_own_responses_their_stored_readings(forelens, copied, tmp_path):
    report = Report(copied)
    trace = report.traces["test"][0]
    row = {"prompt": report.run.all_prompts[trace.prompt].text, "response": trace.text}
    (tmp_path / "chats.jsonl").write_text(json.dumps(row))
    [scored] = forelens("score", copied, tmp_path / "chats.jsonl", "--json")["responses"]
    stored = report.rows.query("prompt == @trace.prompt and response == 0")["predicted"]
    assert scored["readings"] == pytest.approx(list(stored), abs=1e-3)
    assert "(the bare prompt)" in forelens("score", copied, tmp_path / "chats.jsonl")


def test_a_branch_keeps_its_prefix(forelens, copied):
    trace = Report(copied).traces["test"][0]
    words = "branch", copied, "--prompt", trace.prompt, "--step", 2, "--rollouts", 8
    found = forelens(*words, "--json")
    assert [one["sentences"][:2] for one in found["responses"]] == [trace.sentences[:2]] * 8
    assert found["rate"] == sum(one["grade"] for one in found["responses"]) / 8
    assert "by 8 rollouts" in forelens(*words)
    shorter = forelens(*words, "--replace", 1, "", "--json")["responses"]
    assert {one["sentences"][0] for one in shorter} == {trace.sentences[1]}


def test_a_probe_transfers_to_another_run(forelens, copied, small, tmp_path):
    Study(tmp_path / "other", **small | {"seed": 1, "test": 12})
    rows = forelens("probe", copied, "--transfer", tmp_path / "other", "--json")["transfer"]
    assert next(row for row in rows if row["part"] == "late")["auroc"] > 0.7
    shown = forelens("probe", copied, "--transfer", tmp_path / "other")
    assert f"{rows[0]['shared_prompts']} test prompts that the probe had seen are left" in shown


def test_a_dry_run_writes_nothing_and_is_near_the_truth(forelens, small, finished, tmp_path):
    flags = [
        word for name, value in small.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    found = forelens("run", tmp_path / "run", *flags, "--dry-run", "--json")
    assert not (tmp_path / "run").exists()
    spent = Report(finished).data["tokens"]
    assert found["sampled_tokens"] == pytest.approx(sum(spent.values()), rel=0.3)
    assert min(found["seconds"], found["memory_gb"], found["disk_gb"]) > 0


def test_grade_and_behaviors(forelens):
    expected = [json.loads(line)["label"] for line in CASES.read_text("utf-8").splitlines()]
    assert forelens("grade", CASES, "--json")["labels"] == expected
    assert len(forelens("behaviors", "--json")["behaviors"]) == 8
    assert "complies" in forelens("behaviors", "refusal", "--prompts", "starter")
    assert (
        len(forelens("behaviors", "sycophancy", "--prompts", "starter", "--json")["prompts"]) >= 200
    )
    assert "complete" in forelens("completion", "bash")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("reprot x", "Did you mean 'report'?"),
        ("run x --modle m", "Did you mean '--model'?"),
        ("run x --model m --behavior sycophantic", "Did you mean 'sycophancy'?"),
        ("run x --preset qwen3", "Did you mean 'qwen3-14b'?"),
        ("run x --arms adaptiv", "Did you mean 'adaptive'?"),
        ("run x --train many", "Bad train 'many'"),
        ("run x --layers 4 8", "with commas"),
        ("run x --model m", "--behavior"),
        ("run x", "holds no run"),
        ("report x", "holds no run"),
        ("run x --config none.toml", "none.toml"),
        ("show", "required: DIR"),
    ],
)
def test_a_mistake_is_one_line(forelens, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = forelens(*words.split(), code=2)
    assert message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_every_setting_that_is_no_switch_takes_a_value():
    switches = {"balance", "forced_answers", "trust_remote_code", "skip_unusable", "split_alike"}
    parser = cli.build_parser()[0]
    for name in (Settings.model_fields | Hardware.model_fields).keys() - switches:
        parsed = parser.parse_args(["run", "DIR", f"--{name.replace('_', '-')}", "a=1"])
        assert getattr(parsed, name) == "a=1"
