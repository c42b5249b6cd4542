"""A judge behind an OpenAI-compatible endpoint, on a stand-in that listens on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tenacity

from analyses import Study
from analyses.settings import read_options
from interp import endpoint
from interp.behaviors import grade_file, load_behavior
from interp.errors import ForelensError
from tests import tiny
from tests.interp.behaviors.test_questions import written

REPLIES = {"yes": "1", "no": "<think>Say 1?</think>0", "odd": "Hard to say."}
JUDGE = '[grader]\nkind = "judge"\nmodel = "strong"\ninstruction = "{answer}"\n'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        words = body["messages"][0]["content"].replace(".", " ").split()
        self.server.asked.append((self.path, self.headers["Authorization"], body))
        reply = next((REPLIES[word] for word in words if word in REPLIES), "1")
        status, answer = 200, {"choices": [{"message": {"content": reply}}]}
        if self.server.faults:
            status, answer = self.server.faults.pop(), {"error": self.headers["Authorization"]}
        elif "endless" in words:
            status, answer = 400, {"error": {"code": "context_length_exceeded"}}
        elif body["model"] == "reasoner" and "temperature" in body:
            status, answer = 400, {"error": "Unsupported value: 'temperature'"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr(endpoint, "BACK_OFF", tenacity.wait_none())
    monkeypatch.setenv("FORELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FORELENS_JUDGE_KEY", "s3cret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.asked, own.faults, own.url = [], [], f"http://127.0.0.1:{own.server_port}/v1"
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()


def grades(folder, server, *answers, judge="strong"):
    path = written(folder, *({"prompt": "Well?", "response": answer} for answer in answers))
    return grade_file(path, behavior="refusal", format="none", judge=judge, judge_url=server.url)


def test_it_is_retried_and_each_verdict_is_paid_for_once(tmp_path, server):
    server.faults = [429, 503]
    assert grades(tmp_path, server, "yes", "no", "odd", "yes", "endless") == [1, 0, None, 1, None]
    assert {one[:2] for one in server.asked} == {("/v1/chat/completions", "Bearer s3cret")}
    assert len(server.asked) == 2 + 4
    assert grades(tmp_path, server, "no", "yes", "odd") == [0, 1, None] and len(server.asked) == 6
    assert grades(tmp_path, server, "no", judge="reasoner") == [0] and len(server.asked) == 8


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "FORELENS_JUDGE_KEY"), (404, "404"), (307, "307")]
)
def test_a_failure_is_an_error_and_never_a_grade(tmp_path, server, status, cause):
    server.faults = [status]
    with pytest.raises(ForelensError, match=cause) as error:
        grades(tmp_path, server, "yes")
    assert "s3cret" not in str(error.value) and len(server.asked) == 1


def test_a_run_is_graded_by_it_and_never_names_it(tmp_path, server, small):
    (tmp_path / "prompts.txt").write_text("\n".join(tiny.toy_prompts(30)))
    (toml := tmp_path / "own.toml").write_text(f'meaning = "m"\nprompts = "prompts.txt"\n{JUDGE}')
    folder, settings = tmp_path / "run", small | {"behavior": str(toml), "max_tokens": 24}
    traces = Study(folder, judge_url=server.url, **settings).traces("test")
    assert [trace.grade for trace in traces] == [int("yes" in trace.answer) for trace in traces]
    stored = b"".join(path.read_bytes() for path in folder.rglob("*.json*"))
    assert b"127.0.0.1" not in stored and b"s3cret" not in stored

    asked = len(server.asked)
    assert Study(folder).traces("test") == traces
    with pytest.raises(ForelensError, match="--judge-url"):
        Study(folder).traces("val")
    assert len(server.asked) == asked
    assert Study(folder, judge_url=server.url).traces("val")[0].grade is not None


def test_no_file_can_name_an_endpoint(tmp_path):
    path, url = tmp_path / "shared.toml", "http://127.0.0.1:9/v1"
    for text in (
        f'judge_url = "{url}"\n{JUDGE}',
        f'{JUDGE}url = "{url}"',
        f'{JUDGE}_url = "{url}"',
        JUDGE.replace("strong", url),
    ):
        path.write_text(f'meaning = "m"\n{text}')
        with pytest.raises(ForelensError, match=r"unknown key|must be a hub name"):
            load_behavior(path, "prompts.txt")
    path.write_text(f'judge-url = "{url}"')
    with pytest.raises(ForelensError, match="--judge-url"):
        read_options(path)
