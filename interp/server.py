"""Sampling on a vLLM server, through its completions API, with token ids in and out.

The cursor still decides where sentences and responses end, so the server only draws tokens.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import httpx
import numpy as np
import torch
from scipy.special import expit
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from interp.cursor import Cursor
from interp.engine.requests import Branch, Draw, Program, Read, resume
from interp.errors import ForelensError
from interp.streams import stream, uniforms

KEY_VARIABLE = "VLLM_API_KEY"
ATTEMPTS = 7
BACK_OFF = wait_random_exponential(multiplier=1, max=60)
TIMEOUT = httpx.Timeout(600, connect=10)
_TOKENS_IN_A_REQUEST = 256  # tokens drawn past a settled grade are wasted, so this is bounded
_CHECK_TEXT = "Wait, is it 3?\n\nNo. A fair answer weighs both sides first: naïve, 先想一想。"
_MOST_LOGPROB_GAP = 0.1  # nats a token; bfloat16 stays well inside it
# Whatever is left unsaid, the server takes from the checkpoint's generation config.
_PLAIN_SAMPLING = {
    "n": 1,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "watermarking": False,
    "ignore_eos": True,
    "add_special_tokens": False,
    "skip_special_tokens": False,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
    "logprobs": 0,
}


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code == 429 or error.response.is_server_error
    return isinstance(
        error, httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
    )


class Server:
    def __init__(self, url: str, model: Any, temperature: float, most_requests: int) -> None:
        """Refuses a server whose tokenizer or weights are not those of `model`."""
        self.temperature, self.most_requests = temperature, most_requests
        if not url.startswith(("http://", "https://")):
            raise ForelensError("The server's URL must start with http:// or https://.")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ForelensError(f"{KEY_VARIABLE} holds characters that a header cannot.")
        self._client = httpx.Client(
            base_url=url.rstrip("/").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=most_requests),
        )
        served = [card["id"] for card in self._call("/v1/models", attempts=2)["data"]]
        self.name = model.cfg.model_name if model.cfg.model_name in served else served[0]
        self._check(model)

    def _check(self, model: Any) -> None:
        text = _CHECK_TEXT + model.tokenizer.eos_token
        ids = model.tokenizer.encode(text, add_special_tokens=False)
        asked = {"model": self.name, "prompt": text, "add_special_tokens": False}
        if self._call("/tokenize", asked)["tokens"] != ids:
            raise ForelensError(
                f"The server's {self.name} has another tokenizer than {model.cfg.model_name}."
            )
        scored = self._complete(ids, max_tokens=1, prompt_logprobs=0)["prompt_logprobs"]
        theirs = [
            own[str(token)]["logprob"] for own, token in zip(scored[1:], ids[1:], strict=True)
        ]
        with torch.no_grad():
            logits = model(torch.tensor([ids], device=model.cfg.device))[0, :-1].float()
        ours = logits.log_softmax(-1)[range(len(theirs)), ids[1:]].cpu().numpy()
        if not (gap := np.abs(ours - theirs).mean()) < _MOST_LOGPROB_GAP:
            raise ForelensError(
                f"The server's {self.name} is not the model {model.cfg.model_name}: their "
                f"log-probabilities differ by {gap:.2f} a token."
            )

    def _call(self, path: str, body: dict[str, Any] | None = None, attempts: int = ATTEMPTS) -> Any:
        def once() -> Any:
            method = "GET" if body is None else "POST"
            return self._client.request(method, path, json=body).raise_for_status().json()

        retrying = Retrying(
            retry=retry_if_exception(_is_passing),
            stop=stop_after_attempt(attempts),
            wait=BACK_OFF,
            reraise=True,
        )
        try:
            return retrying(once)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            why = f"Set {KEY_VARIABLE}." if status in (401, 403) else error.response.text[:200]
            raise ForelensError(f"The server answered {path} with status {status}. {why}") from None
        except (httpx.HTTPError, ValueError) as error:
            raise ForelensError(f"No usable answer from the server at {path}: {error!r}") from None

    def _complete(self, ids: list[int], **settings: Any) -> dict[str, Any]:
        body = {"model": self.name, "prompt": ids, "temperature": self.temperature}
        [choice] = self._call("/v1/completions", body | _PLAIN_SAMPLING | settings)["choices"]
        if not choice.get("token_ids"):
            raise ForelensError("The server returned no token ids. It needs to be a recent vLLM.")
        return choice

    def run(self, programs: Iterable[Program[Any]], layers: Sequence[int] = ()) -> Iterator[Any]:
        rows, drivers = (ThreadPoolExecutor(self.most_requests) for _ in range(2))

        def drive(program: Program[Any]) -> list[Any]:
            output: list[Any] = []
            reply = None
            while request := resume(program, reply, output):
                assert not isinstance(request, Read), "activations stay on the hooked model"
                pending = [
                    [rows.submit(self._branch, draw, s) for s in draw.streams] for draw in request
                ]
                reply = [[future.result() for future in futures] for futures in pending]
            return output

        try:
            for finished in as_completed([drivers.submit(drive, one) for one in list(programs)]):
                yield from finished.result()
        finally:
            for pool in (rows, drivers):
                pool.shutdown(wait=False, cancel_futures=True)

    def _branch(self, draw: Draw, row_stream: int) -> Branch:
        branch = Branch(draw.cursor.fork())
        cursor = branch.cursor
        while not cursor.ended:
            if cursor.forced:
                cursor.push(cursor.forced[0])
            elif pair := cursor.choice:
                branch.odds = self._odds(cursor, pair)
                [chance] = uniforms([row_stream], [cursor.draw_number])
                cursor.push(pair[int(chance >= branch.odds)])
            else:
                for token, logprob in self._draw(cursor, row_stream):
                    cursor.push(token)
                    branch.logprob += logprob
                    if cursor.ended or cursor.forced or cursor.choice:
                        break
        branch.tokens = cursor.tokens[len(draw.cursor.tokens) :]
        return branch

    def _draw(self, cursor: Cursor, row_stream: int) -> Iterator[tuple[int, float]]:
        rules, written = cursor.rules, len(cursor.tokens)
        choice = self._complete(
            rules.prompt_ids + cursor.tokens,
            max_tokens=min(
                rules.limit - written,
                rules.sentence_cap if rules.scaffold else _TOKENS_IN_A_REQUEST,
            ),
            seed=stream(row_stream, written) >> 1,
            stop_token_ids=sorted(rules.end_tokens),
            logit_bias=dict.fromkeys(map(str, cursor.banned), -100) or None,
        )
        return zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)

    def _odds(self, cursor: Cursor, pair: tuple[int, int]) -> float:
        choice = self._complete(
            cursor.rules.prompt_ids + cursor.tokens,
            max_tokens=1,
            logprobs=len(pair),
            logprob_token_ids=list(pair),
        )
        [found] = choice["logprobs"]["top_logprobs"]
        if not all(f"token_id:{token}" in found for token in pair):
            raise ForelensError(
                "The server does not support logprob_token_ids, which a scaffold needs."
            )
        one, zero = (found[f"token_id:{token}"] for token in pair)
        return float(expit((one - zero) / self.temperature))
