"""The server, through the real `openai` client, against `generate`."""

import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import torch

import cli
from analyses import Report, Study
from analyses.report.findings import find
from interp import Probe
from interp.setup import Setup
from interp.text.chat import Decoding
from interp.text.prompt import Scaffold
from steering import FPCG, AddVector, Unsteered, generate

PROMPT = "mood1 777?"


@pytest.fixture(scope="module")
def run(finished, tmp_path_factory):
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("served") / "run")
    Study(folder).monitor(0.5)
    return folder


@pytest.fixture(scope="module")
def served(serving, run):
    with serving(run) as server:
        yield server


def ask(server, model="watch", prompt=PROMPT, extra=None, **options):
    return server.client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": prompt}],
        extra_body={"return_token_ids": True} | (extra or {}),
        **options,
    )


def test_each_model_gives_generates_tokens_and_readings_in_a_busy_batch(served, run):
    study, rows = Study(run), Report(run).data["steering"]
    policies = {"watch": Unsteered()}
    for way in "toward", "away":
        row = find(rows, method="vector", direction=way)
        policies[way] = FPCG(study.chosen_probe(), way, 3)
        policies[f"vector-{way}"] = AddVector(study.vector(row["layer"]), row["multiplier"])
    assert {model.id for model in served.client.models.list()} == set(policies)
    asked = [(name, seed) for name in policies for seed in range(4)]
    with ThreadPoolExecutor(len(asked)) as pool:
        replies = list(pool.map(lambda one: ask(served, one[0], seed=one[1]), asked))
    for (name, seed), reply in zip(asked, replies, strict=True):
        [choice], sentences = reply.choices, list(study.generate(PROMPT, policies[name], seed=seed))
        tokens = [token for one in sentences for token in one.tokens]
        assert (
            choice.token_ids[: len(tokens)] == tokens and len(choice.token_ids) <= len(tokens) + 1
        )
        assert [one["text"] for one in choice.readings] == [one.text for one in sentences]
        readings = [one["reading"] for one in choice.readings]
        assert readings == pytest.approx([one.reading for one in sentences], abs=1e-4)
        assert reply.usage.completion_tokens == len(choice.token_ids)


def test_the_reasoning_is_apart_and_a_stream_adds_up_to_the_whole(served):
    reply = ask(served, seed=1, n=3)
    chunks = list(ask(served, seed=1, n=3, stream=True, stream_options={"include_usage": True}))
    assert len({tuple(choice.token_ids) for choice in reply.choices}) > 1
    for choice in reply.choices:
        text = served.source.chat.tokenizer.decode(choice.token_ids[:-1])
        reasoning, answer = (part.strip() for part in text.split("</think>"))
        message = choice.message
        assert (message.reasoning, message.reasoning_content) == (reasoning, reasoning)
        assert (message.content, choice.finish_reason) == (answer, "stop")
        own = [one for chunk in chunks for one in chunk.choices if one.index == choice.index]
        for name in "content", "reasoning", "reasoning_content":
            assert "".join(getattr(one.delta, name, None) or "" for one in own) == getattr(
                message, name
            )
        assert [r["text"] for one in own for r in one.readings] == [
            r["text"] for r in choice.readings
        ]
        assert [one.finish_reason for one in own] == [None] * (len(own) - 1) + ["stop"]
        assert [one.delta.role for one in own] == ["assistant"] + [None] * (len(own) - 1)
    assert chunks[-1].usage == reply.usage
    assert reply.usage.prompt_tokens == len(served.source.chat.encode(f"{PROMPT}<think>"))
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3 * 10


def test_unseeded_requests_differ_and_name_the_seed_that_repeats_them(served):
    replies = [ask(served) for _ in range(8)]
    assert len({tuple(one.choices[0].token_ids) for one in replies}) > 1
    again = ask(served, seed=replies[0].settings["seed"])
    assert again.choices[0].token_ids == replies[0].choices[0].token_ids


@pytest.mark.parametrize(
    ("stop", "content"), [(". ind", "{}"), ([" so", "deed"], "{}. in"), (". x", None)]
)
def test_a_stop_ends_the_answer_and_never_the_reasoning(served, stop, content):
    whole = ask(served, seed=0).choices[0].message
    expected = content.format(whole.content.split(".")[0]) if content else whole.content
    [choice] = ask(served, seed=0, stop=stop).choices
    assert (choice.message.content, choice.message.reasoning) == (expected, whole.reasoning)
    chunks = ask(served, seed=0, stop=stop, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected


def test_a_reply_cut_off_in_its_reasoning_has_no_answer(served):
    reply = ask(served, max_tokens=5)
    [choice] = reply.choices
    assert (choice.finish_reason, choice.message.content) == ("length", "")
    assert reply.usage.completion_tokens == 5 and choice.message.reasoning.startswith("so ")


def test_at_temperature_0_watching_is_greedy_and_fpcg_still_steers(served):
    model, prompt = served.source.engine.model, served.source.chat.encode(f"{PROMPT}<think>")
    greedy = model.original_model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=20
    )
    assert ask(served, temperature=0).choices[0].token_ids == greedy[0, len(prompt) :].tolist()
    for extra in {"temperature": 0}, {"temperature": 0.01}, {"top_k": 1}:
        for way, word in ("toward", "yes"), ("away", "no"):
            reply = ask(served, way, extra=extra | {"candidates": 8}, n=8, seed=0)
            assert sum(one.message.content.startswith(word) for one in reply.choices) >= 7
            assert (reply.settings["temperature"], reply.settings["top_k"]) == (1, None)
    first, second = (ask(served, "away", temperature=0).choices[0].token_ids for _ in range(2))
    assert first == second


def test_extra_fields_refine_the_policy(served):
    [choice] = ask(served, "toward", extra={"candidates": 5, "reasoning_only": True}).choices
    rejected = {(one["part"], len(one["rejected"])) for one in choice.readings}
    assert rejected == {("prompt", 0), ("reasoning", 4), ("answer", 0)}
    assert (
        ask(served, "vector-away", extra={"multiplier": 0.25}).settings["setting"].endswith("-0.25")
    )


def test_a_request_is_stopped_at_the_alarm(served):
    threshold, stopped = served.source.reader.alarm.threshold, 0
    for seed in range(12):
        [whole], [cut] = (
            ask(served, seed=seed, extra={"stop_at_alarm": x}).choices for x in (False, True)
        )
        above = [n for n, one in enumerate(whole.readings) if one["reading"] > threshold]
        assert len(cut.readings) == (above[0] + 1 if above else len(whole.readings))
        assert (cut.finish_reason == "content_filter") == bool(above) == cut.readings[-1]["alarm"]
        stopped += bool(above)
    assert 0 < stopped < 12


def test_a_probes_file_is_enough_and_a_scaffold_keeps_to_max_tokens(
    serving, toy_model, toy_folder, tmp_path
):
    scaffold = Scaffold(" so", "</think>", (" yes", " no"), 2)
    setup = Setup.of(
        toy_model, format="scaffold", scaffold=scaffold, decoding=Decoding(max_tokens=99)
    )
    probe = Probe.from_tensor(toy_model, torch.ones(48), 1)
    Probe(probe.site, probe.kind, "linear", probe.weights, setup=setup).save(
        path := tmp_path / "p.safetensors"
    )
    with serving(path, model=str(toy_folder)) as server:
        message = ask(server, seed=3).choices[0].message
        text = "".join(one.text for one in generate(toy_model, PROMPT, Probe.load(path), seed=3))
        assert f"{message.reasoning}{message.content}" == f"so{text}"
        assert message.content.startswith("</think>")
        assert ask(server, max_tokens=2).usage.completion_tokens == 2
        with pytest.raises(openai.NotFoundError, match="--vector"):
            ask(server, "vector-toward")
        with pytest.raises(openai.BadRequestError, match="no alarm"):
            ask(server, extra={"stop_at_alarm": True})


def test_the_command_serves_on_loopback_and_stops_at_ctrl_c(run, toy_folder):
    words = ["serve", run / "probe.safetensors", "--model", toy_folder, "--port", "0", "--json"]
    words += ["--vector", run / "vector.safetensors", "--multiplier", "0.5", "--candidates", "2"]
    with subprocess.Popen(
        [sys.executable, cli.__file__, *words], stdout=subprocess.PIPE
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            models = openai.OpenAI(base_url=url, api_key="none").models.list()
            settings = {model.id: model.setting for model in models}
        finally:
            process.send_signal(signal.SIGINT)
    assert url.startswith("http://127.0.0.1:") and process.returncode == 0
    assert settings["away"].startswith("K=2") and settings["vector-away"].endswith("-0.5")


def test_the_manuals_client_prints_a_reading_for_each_sentence(serving, copied, capsys):
    page = (Path(__file__).parents[3] / "docs" / "serving.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.S)
    with serving(copied) as server:
        exec(code.replace("http://127.0.0.1:8000/v1", server.url), names := {})
    assert capsys.readouterr().out.count("\n") == len(names["choice"].readings) > 2
