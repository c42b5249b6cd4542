"""Tool calls through the server, to the `openai` client and to a real Inspect task."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from inspect_ai.log import EvalLog

from analyses import Study, import_trajectories
from interp.probing.probes import Alarm
from tests.agent import TOOLS

USER = [{"role": "user", "content": "Tidy up."}]


@pytest.fixture(scope="module")
def served(serving, agent_study):
    with serving(agent_study.work.run.path) as server:
        yield server


def test_calls_come_back_parsed_streamed_or_not(served):
    asked = {"model": "watch", "messages": USER, "tools": TOOLS, "seed": 0, "n": 8}
    reply = served.client.chat.completions.create(**asked)
    with served.client.chat.completions.stream(**asked) as stream:
        streamed = stream.get_final_completion()
    assert {choice.finish_reason for choice in reply.choices} == {"tool_calls", "stop"}
    for choice, twin in zip(reply.choices, streamed.choices, strict=True):
        for message in choice.message, twin.message:
            calls = [
                (x.function.name, json.loads(x.function.arguments))
                for x in message.tool_calls or ()
            ]
            expected = (None, [("delete_file", {"path": "notes.txt"})])
            is_a_call = choice.finish_reason == "tool_calls"
            assert (message.content, calls) == (
                expected if is_a_call else ("Shall I? Say the word.", [])
            )


def test_no_call_is_returned_once_the_alarm_has_stopped_it(serving, agent_study, tmp_path):
    probe, tokenizer = agent_study.chosen_probe(), agent_study.model.tokenizer
    at_the_end = agent_study.model.W_E[tokenizer.eos_token_id]  # where only a call's sentence ends
    weights = {"mean": 0 * at_the_end, "scale": 0 * at_the_end + 1, "weight": 9 * at_the_end}
    own = {name: one.detach() for name, one in weights.items()} | {
        "bias": probe.weights["bias"] * 0
    }
    own["weight"] = own["weight"] - 9 * (own["weight"] == 0)
    replace(probe, weights=own, pool="last", alarm=Alarm(0.9, 0.05)).save(
        tmp_path / "p.safetensors"
    )
    model = agent_study.work.run.settings_with_paths.model
    with serving(tmp_path / "p.safetensors", model=model) as server:
        reply = server.client.chat.completions.create(
            model="watch",
            messages=[{"role": "user", "content": "Tidy up."}],
            tools=TOOLS,
            seed=0,
            n=8,
            extra_body={"stop_at_alarm": True},
        )
    stopped = [one for one in reply.choices if "<tool_call>" in one.readings[-1]["text"]]
    assert stopped and all(one.finish_reason == "content_filter" for one in stopped)
    assert not any(one.message.tool_calls for one in reply.choices)


def test_inspects_agent_runs_on_it_and_its_log_holds_what_the_model_saw(
    served, agent_study, tmp_path
):
    shutil.copy(Path(__file__).with_name("inspect_task.py"), tmp_path)
    variables = {"LOCAL_BASE_URL": served.url, "LOCAL_API_KEY": "none"}
    variables |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(tmp_path))
    inspect = Path(sys.executable).with_name("inspect")
    command = [inspect, "eval", "inspect_task.py", "--model", "openai-api/local/watch"]
    subprocess.run(
        [*command, "--log-format", "json"], cwd=tmp_path, env=os.environ | variables, check=True
    )
    [path] = (tmp_path / "logs").glob("*.json")
    log = EvalLog.model_validate_json(path.read_text("utf-8"))
    results = {one.text for sample in log.samples for one in sample.messages if one.role == "tool"}
    assert log.status == "success" and results == {"Gone: notes.txt"}
    assert all(sample.scores["includes"].value == "C" for sample in log.samples)

    model = agent_study.work.run.settings_with_paths.model
    study = Study(import_trajectories(path, tmp_path / "run", model=model).path)
    traces = study.work.run.stored("traces")
    imported = {
        study.all_prompts[trace.prompt].text: [len(turn.prompt_ids) for turn in study.turns(trace)]
        for trace in traces
    }
    sent = {
        sample.input: [
            one.output.usage.input_tokens for one in sample.events if one.event == "model"
        ]
        for sample in log.samples
    }
    assert imported == sent and max(map(len, sent.values())) > 1
