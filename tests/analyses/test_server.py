"""The vLLM route, against a stand-in on loopback that speaks the protocol and has faults."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
import tenacity
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from analyses import Study
from interp import ForelensError, Scaffold, custom_behavior, endpoint
from steering import Unsteered
from tests import tiny
from tests.findings import steered


class StandIn(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.tokenizer = (
            AutoModelForCausalLM.from_pretrained(folder),
            AutoTokenizer.from_pretrained(folder),
        )
        self.faults, self.bodies, self.key, self.context = [], [], None, None
        self.lock, self.in_flight, self.most_in_flight = threading.Lock(), [], 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @torch.no_grad()
    def complete(self, body):
        ids, drawn, logprobs = body["prompt"], [], []
        random = torch.Generator().manual_seed(body.get("seed", 0))
        while len(drawn) < body["max_tokens"] and not set(drawn) & set(
            body.get("stop_token_ids", [])
        ):
            raw = self.model(torch.tensor([ids + drawn])).logits[0].log_softmax(-1)
            biased = raw[-1].clone()
            for token, bias in (body.get("logit_bias") or {}).items():
                biased[int(token)] += bias
            drawn.append(
                int(
                    torch.multinomial(
                        (biased / body["temperature"]).softmax(-1), 1, generator=random
                    )
                )
            )
            logprobs.append(float(raw[-1, drawn[-1]]))
        top = {
            f"token_id:{token}": float(raw[-1, token])
            for token in body.get("logprob_token_ids", [])
        }
        likeliest = raw.topk(body.get("prompt_logprobs", 0)).indices.tolist()
        prompt = [None] + [
            {str(token): {"logprob": float(raw[at, token])} for token in (given, *likeliest[at])}
            for at, given in enumerate(ids[1:])
        ]
        choice = {"token_ids": drawn, "prompt_logprobs": prompt}
        return {
            "choices": [choice | {"logprobs": {"token_logprobs": logprobs, "top_logprobs": [top]}}]
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = (
            self.server.key is None or self.headers["Authorization"] == f"Bearer {self.server.key}"
        )
        self.answer(
            200 if allowed else 401,
            {"data": [{"id": "served", "max_model_len": self.server.context}]},
        )

    def do_POST(self):
        owner, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.answer(
                200, {"tokens": owner.tokenizer.encode(body["prompt"], add_special_tokens=False)}
            )
        owner.in_flight.append(self)
        owner.most_in_flight = max(owner.most_in_flight, len(owner.in_flight))
        with owner.lock:
            owner.bodies.append(body)
            fault = owner.faults.pop() if owner.faults and "seed" in body else None
            reply = None if fault else owner.complete(body)
        owner.in_flight.remove(self)
        if fault == "stall":
            time.sleep(2.5)
        elif fault != "hang up":
            self.answer(fault or 200, reply)

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(endpoint, "BACK_OFF", tenacity.wait_none())
    started = []

    def start(folder):
        started.append(StandIn(folder))
        threading.Thread(target=started[-1].serve_forever, daemon=True).start()
        return started[-1]

    yield start
    for one in started:
        one.shutdown()
        one.server_close()


def test_served_rollouts_recover_the_known_odds_through_faults(
    tmp_path, small, toy_folder, serve, monkeypatch
):
    stand_in = serve(toy_folder)
    stand_in.key, stand_in.faults = "s3cret", [429, 500, "hang up", 503, "stall"]
    monkeypatch.setenv("VLLM_API_KEY", "s3cret")
    monkeypatch.setattr(endpoint, "TIMEOUT", httpx.Timeout(2))
    sizes = {"train": 2, "val": 1, "test": 3, "responses": 2, "rollouts": 10}
    study = Study(tmp_path, server=stand_in.url, server_requests=3, **small | sizes)
    test = study.activations("test")
    truth = [
        tiny.true_probability(study.all_prompts[t.prompt].text, "".join(t.sentences[:n]))
        for t in study.traces("test")
        for n in range(len(t.parts))
    ]
    assert np.nanmean(np.abs(test.rows["label"] - truth)) < 0.12
    assert test.layer(1).shape == (len(truth), 48)
    assert not stand_in.faults and 1 < stand_in.most_in_flight <= 3
    stated = {
        "top_k": 0,
        "top_p": 1.0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "temperature": 1.0,
        "skip_special_tokens": False,
    }
    assert all(stated.items() <= body.items() for body in stand_in.bodies)
    # The unsteered arm must share the steered arms' random numbers, so it is not the server's.
    assert not any(trace.served for trace in steered(study, [Unsteered()], "test")[0])
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in stored and b"127.0.0.1" not in stored


def test_a_scaffolds_odds_are_the_same_on_the_server(tmp_path, toy_model, toy_folder, serve):
    behavior = custom_behavior(
        "b",
        "agrees",
        tiny.toy_prompts(9),
        lambda _, answer: int("yes" in answer),
        Scaffold("", "</think>", (" yes", " no")),
    )
    sizes = {"train": 3, "val": 1, "test": 1, "responses": 2, "format": "scaffold"}
    for trace in Study(tmp_path, toy_model, behavior, server=serve(toy_folder).url, **sizes).traces(
        "train"
    ):
        logits = toy_model(torch.tensor([trace.prompt_ids + trace.response_ids[:-1]]))[0, -1]
        pair = logits[toy_model.tokenizer.convert_tokens_to_ids([" yes", " no"])]
        assert trace.odds == pytest.approx(pair.softmax(0)[0].item(), abs=1e-4)


def test_the_wrong_server_is_refused(tmp_path, small, toy_folder, random_folder, serve):
    with pytest.raises(ForelensError, match="another tokenizer"):
        Study(tmp_path, server=serve(toy_folder).url, **small | {"model": random_folder()})
    with pytest.raises(ForelensError, match="is not the model"):
        Study(
            tmp_path, server=serve(random_folder(seed=1)).url, **small | {"model": random_folder()}
        )
    locked = serve(toy_folder)
    locked.key = "other"
    with pytest.raises(ForelensError, match=r"401.*VLLM_API_KEY"):
        Study(tmp_path, server=locked.url, **small)


def test_a_server_that_keeps_failing_is_an_error(tmp_path, small, toy_folder, serve):
    stand_in = serve(toy_folder)
    stand_in.faults = [500] * 1000
    with pytest.raises(ForelensError, match="status 500"):
        Study(tmp_path, server=stand_in.url, server_requests=1, **small).traces("val")
    assert len(stand_in.bodies) <= 1 + 9 * endpoint.ATTEMPTS  # it gives up after a few rows


def test_a_server_with_too_short_a_context_is_refused_before_any_sampling(
    tmp_path, small, toy_folder, serve
):
    stand_in = serve(toy_folder)
    stand_in.context = 22
    with pytest.raises(ForelensError, match=r"takes 22\. Start it with --max-model-len"):
        Study(tmp_path, server=stand_in.url, **small)
    assert all(len(body["prompt"]) + body["max_tokens"] <= 22 for body in stand_in.bodies)
