"""Bad requests, clients that leave, and who is let in."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from analyses import serve
from analyses.serving.protocol import MOST_BODY_BYTES
from interp import ForelensError
from steering import AddVector

GOOD = {"model": "watch", "messages": [{"role": "user", "content": "mood1 777?"}], "seed": 0}
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def served(serving, finished):
    with serving(finished, queue=4) as server:
        yield server


def post(server, headers=JSON, **changes):
    body = json.dumps(GOOD | changes)
    return httpx.post(f"{server.url}/chat/completions", content=body, headers=headers, timeout=60)


def said(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"model": "towards"}, 404, "Did you mean 'toward'"),
        ({"model": "../../etc/passwd"}, 404, "model_not_found"),
        ({"messages": []}, 400, "messages"),
        ({"messages": said("x" * 600)}, 400, "context_length_exceeded"),
        ({"max_tokens": 600}, 400, "context_length_exceeded"),
        ({"messages": said("\ud83d")}, 400, "Invalid JSON"),
        ({"messages": said([{"type": "image_url", "image_url": {"url": "a"}}])}, 400, "not text"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, 400, "must end with"),
        ({"tools": [{"name": "a"}]}, 400, "leaves out the tools"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"model": "toward", "candidates": 65}, 400, "64"),
        ({"candidates": 2}, 400, "takes no candidates"),
        ({"candidate": 2}, 400, "no such field"),
        ({"chat_template": "{{ 1 }}"}, 400, "no such field"),
        ({"logprobs": True}, 400, "logprobs is not supported"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"stop": ""}, 400, "stop"),
        ({"n": 5}, 400, "--queue"),
        ({"messages": said("x" * MOST_BODY_BYTES)}, 413, "limit"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_gets_openais_error(served, changes, status, cause, stream):
    reply = post(served, **changes, stream=stream)
    assert reply.status_code == status and cause in reply.text
    assert set(reply.json()["error"]) == {"message", "type", "param", "code"}


def test_what_clients_send_by_default_is_accepted(served):
    assert post(served, frequency_penalty=0.0, user="me", stop=None, tools=[]).is_success


def test_a_body_without_a_length_is_limited_too(served):
    parts = (b" " * 2**16 for _ in range(MOST_BODY_BYTES // 2**16 + 1))
    assert (
        httpx.post(f"{served.url}/chat/completions", content=parts, headers=JSON).status_code == 413
    )


def test_a_web_page_cannot_use_it(served):
    page = {"origin": "http://page.test", "access-control-request-method": "POST"}
    replies = (
        httpx.options(f"{served.url}/chat/completions", headers=page),
        post(served, JSON | page),
    )
    assert not any("access-control" in name for reply in replies for name in reply.headers)
    assert post(served, {"content-type": "text/plain"}).status_code == 415
    assert post(served, JSON | {"host": "page.test"}).status_code == 403
    assert "error" in httpx.get(served.url.replace("/v1", "/docs")).json()


def test_a_key_is_needed_beyond_loopback_and_is_then_checked(serving, finished, monkeypatch):
    monkeypatch.delenv("FORELENS_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", None)  # so that a lapse could not open a port
    with pytest.raises(ForelensError, match="FORELENS_API_KEY"):
        serve(finished, "0.0.0.0")
    monkeypatch.undo()
    with serving(finished, key="secret") as server:
        assert post(server, JSON | {"authorization": "Bearer secret"}).is_success
        assert post(server, JSON | {"authorization": "Bearer secre"}).status_code == 401
        assert httpx.get(f"{server.url}/models").json()["error"]["code"] == "invalid_api_key"


@pytest.fixture
def gate(served, monkeypatch):
    """The engine takes a step only when the test allows one."""
    engine, permits = served.source.engine, threading.Semaphore(0)
    step = engine.step
    monkeypatch.setattr(engine, "step", lambda: permits.acquire() and step())
    yield permits
    permits.release(10**4)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_rows_and_its_place(served, gate, until, stream):
    engine, body = served.source.engine, json.dumps(GOOD | {"n": 4, "stream": stream})
    until(lambda: not engine.busy)
    before, address = engine.tokens_sampled, httpx.URL(served.url)
    with socket.create_connection((address.host, address.port)) as client:
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        gate.release(8)
        until(lambda: engine.tokens_sampled > before)
        assert post(served).json()["error"]["code"] == "rate_limit_exceeded"
    until(lambda: post(served, model="none").status_code != 429)
    gate.release(5)  # a whole response takes more than sixteen
    until(lambda: not engine.busy)
    assert engine.tokens_sampled - before <= 4 * 9


def test_a_request_that_fails_in_the_batch_harms_no_other(served, gate, until, monkeypatch):
    def fail(*_):
        raise RuntimeError("at /a/private/path")

    monkeypatch.setattr(AddVector, "apply", fail)
    with ThreadPoolExecutor() as pool:
        good = pool.submit(post, served)
        until(lambda: served.source.engine.busy)
        bad = pool.submit(post, served, model="vector-toward")
        streamed = pool.submit(post, served, model="vector-away", stream=True)
        until(lambda: post(served, model="none", n=2).status_code == 429)
        gate.release(10**4)
    assert bad.result().status_code == 500 and "server_error" in streamed.result().text
    assert "private" not in bad.result().text + streamed.result().text
    assert "private" in served.logged[-1]
    ours, alone = (reply.json()["choices"][0]["message"] for reply in (good.result(), post(served)))
    assert ours == alone
