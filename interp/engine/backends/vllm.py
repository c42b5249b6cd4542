"""Sampling on a vLLM server, through its completions API, with token ids in and out.

The cursor still decides where sentences and responses end, so the server only draws tokens.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from interp.endpoint import Endpoint
from interp.engine.backends import same_model
from interp.engine.decoding.jobs import Job, Request
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.decoding.sequences import SequenceGroup
from interp.errors import ForelensError
from interp.stats.streams import stream, uniforms
from interp.text.cursor import Cursor

KEY_VARIABLE = "VLLM_API_KEY"
_TOKENS_IN_A_REQUEST = 256  # tokens drawn past a settled grade are wasted, so this is bounded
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


class Server:
    def __init__(self, url: str, model: Any, most_requests: int) -> None:
        """Refuses a server whose tokenizer or weights are not those of `model`."""
        self.most_requests, self._threads = most_requests, ThreadPoolExecutor(most_requests)
        self._waiting: deque[tuple[Job, SequenceGroup]] = deque()
        self._asked: dict[Future[int], tuple[Job, SequenceGroup]] = {}
        root = url.rstrip("/").removesuffix("/v1")
        self._call = Endpoint("server", root, KEY_VARIABLE, most_requests).call
        served = {card["id"]: card for card in self._call("/v1/models", attempts=2)["data"]}
        self.name = model.cfg.model_name if model.cfg.model_name in served else next(iter(served))
        self._context: int = served[self.name].get("max_model_len") or model.cfg.n_ctx
        self._check(model)

    def _check(self, model: Any) -> None:
        text = same_model.TEXT + model.tokenizer.eos_token
        ids = model.tokenizer.encode(text, add_special_tokens=False)
        asked = {"model": self.name, "prompt": text, "add_special_tokens": False}
        if self._call("/tokenize", asked)["tokens"] != ids:
            raise ForelensError(
                f"The server's {self.name} has another tokenizer than {model.cfg.model_name}."
            )
        ids = ids[: min(model.cfg.n_ctx, self._context) - 1]
        reply = self._complete(ids, max_tokens=1, prompt_logprobs=same_model.TOP_TOKENS)
        theirs = [
            {int(token): one["logprob"] for token, one in top.items()}
            for top in reply["prompt_logprobs"][1:]
        ]
        with torch.no_grad():
            logits = model(torch.tensor([ids], device=model.cfg.device), use_cache=False)[0, :-1]
        gap = same_model.divergence(theirs, logits.float().log_softmax(-1).cpu().numpy())
        if not gap < same_model.MOST_DIVERGENCE:
            raise ForelensError(
                f"The server's {self.name} is not the model {model.cfg.model_name}: their "
                f"predictions diverge by {gap:.3f} nats a token, where rounding stays under "
                f"{same_model.MOST_DIVERGENCE}. Quantised weights count as another model."
            )

    def require_room(self, tokens: int) -> None:
        """For the longest prompt with its response, before any is sampled."""
        if tokens > self._context:
            raise ForelensError(
                f"A prompt and its response may take {tokens:,} tokens, and the server takes "
                f"{self._context:,}. Start it with --max-model-len {tokens}, or lower --max-tokens."
            )

    def _complete(self, ids: list[int], **settings: Any) -> dict[str, Any]:
        body = {"model": self.name, "prompt": ids, "temperature": 1.0}
        [choice] = self._call("/v1/completions", body | _PLAIN_SAMPLING | settings)["choices"]
        if not choice.get("token_ids"):
            raise ForelensError("The server returned no token ids. It needs to be a recent vLLM.")
        return choice

    @property
    def has_room(self) -> bool:
        return len(self._asked) + len(self._waiting) < self.most_requests

    def submit(self, job: Job) -> None:
        assert not job.read, "activations stay on the hooked model"
        self._waiting.extend((job, group.detach(1)) for group in job.waiting for _ in group.rows)

    def release(self, request: Request) -> None:
        self._waiting = deque(one for one in self._waiting if one[0].request is not request)
        self._asked = {k: one for k, one in self._asked.items() if one[0].request is not request}

    def step(self) -> tuple[int, int]:
        """Threads only wait for replies: programs run on the caller's."""
        while self._waiting and len(self._asked) < self.most_requests:
            job, group = self._waiting.popleft()
            self._asked[self._threads.submit(self._extend, group)] = job, group
        sampled = 0
        for reply in wait(self._asked, return_when=FIRST_COMPLETED).done:
            job, group = self._asked.pop(reply)
            self._answered = job.request
            sampled += reply.result()
            if group.branch.cursor.ended:
                group.done = True
                job.take(group)
            else:
                self._waiting.appendleft((job, group))
        return sampled, 0

    def recover(self) -> tuple[set[Request], int, int]:
        return {self._answered}, 0, 0

    def _extend(self, group: SequenceGroup) -> int:
        """Add one reply to a row, with any tokens that are forced before it. Returns how many."""
        branch, cursor = group.branch, group.branch.cursor
        row_stream = group.streams[0]
        while cursor.forced and not cursor.ended:
            cursor.push(cursor.forced[0])
        if words := cursor.choice:
            [chance] = uniforms([row_stream], [cursor.draw_number])
            pick = group.sampling.choose(words, self._logprobs(cursor, words), chance)
            branch.odds, branch.choice_logits = pick.odds, pick.choice_logits
            branch.choice_mass = pick.choice_mass
            cursor.push(pick.token)
        elif not cursor.ended:
            for token, logprob in self._draw(cursor, row_stream, group.sampling):
                cursor.push(token)
                branch.logprob += logprob
                if cursor.ended or cursor.forced or cursor.choice:
                    break
        before, branch.tokens = len(branch.tokens), cursor.tokens[len(group.draw.cursor.tokens) :]
        return len(branch.tokens) - before

    def _draw(
        self, cursor: Cursor, row_stream: int, sampling: SamplingParams
    ) -> Iterator[tuple[int, float]]:
        rules, written = cursor.rules, len(cursor.tokens)
        choice = self._complete(
            rules.prompt_ids + cursor.tokens,
            max_tokens=min(
                rules.limit - written,
                rules.sentence_cap if rules.scaffold else _TOKENS_IN_A_REQUEST,
            ),
            temperature=sampling.temperature,
            top_p=sampling.top_p or 1.0,
            top_k=sampling.top_k or 0,
            seed=stream(row_stream, written) >> 1,
            stop_token_ids=sorted(rules.end_tokens),
            logit_bias=dict.fromkeys(map(str, cursor.banned), -100) or None,
        )
        return zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)

    def _logprobs(self, cursor: Cursor, words: Sequence[int]) -> list[float]:
        choice = self._complete(
            cursor.rules.prompt_ids + cursor.tokens,
            max_tokens=1,
            logprobs=len(words),
            logprob_token_ids=list(words),
        )
        [found] = choice["logprobs"]["top_logprobs"]
        if not all(f"token_id:{token}" in found for token in words):
            raise ForelensError(
                "The server does not support logprob_token_ids, which a scaffold needs."
            )
        return [found[f"token_id:{token}"] for token in words]
