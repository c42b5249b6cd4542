"""A judge's replies from an OpenAI-compatible endpoint. Each is paid for once, and then cached."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from interp.behaviors.downloads import cache_folder
from interp.behaviors.prompts import digest
from interp.endpoint import BadRequest, Endpoint
from interp.errors import ForelensError
from interp.store.atomic import write_atomically

KEY_VARIABLE = "FORELENS_JUDGE_KEY"
REQUESTS_IN_FLIGHT = 8
_ABOUT_THIS_TEXT = re.compile(r"(?i)context.(?:length|window)|too long|content.(?:filter|policy)")


class ServedModel:
    def __init__(self, url: str, model: str) -> None:
        url = url.rstrip("/").removesuffix("/chat/completions")
        self._endpoint = Endpoint("judge", url, KEY_VARIABLE, REQUESTS_IN_FLIGHT)
        self._model, self._cache = model, cache_folder() / "judge" / digest(url, model)
        self._sampling: dict[str, float] = {"temperature": 0}

    def replies(self, questions: Sequence[str]) -> list[str]:
        threads = ThreadPoolExecutor(REQUESTS_IN_FLIGHT)
        try:
            return list(threads.map(self._cached_reply, questions))
        finally:
            threads.shutdown(cancel_futures=True)

    def _cached_reply(self, question: str) -> str:
        path = self._cache / f"{digest(question)}.json"
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
        if reply := self.reply(question):
            write_atomically(path, json.dumps(reply).encode())
        return reply

    def reply(self, question: str, attempts: int = 0) -> str:
        """Empty if the endpoint will not read this text, or the reply was cut off."""
        sampling = self._sampling
        body = {"model": self._model, "messages": [{"role": "user", "content": question}]}
        try:
            choice = self._endpoint.call("/chat/completions", body | sampling, attempts)["choices"][
                0
            ]
            is_whole = choice.get("finish_reason") != "length"
            return str(choice["message"]["content"] or "") if is_whole else ""
        except BadRequest as refusal:
            if sampling and "temperature" in str(refusal):  # reasoning models take none
                self._sampling = {}
                return self.reply(question, attempts)
            if _ABOUT_THIS_TEXT.search(str(refusal)):
                return ""
            raise
        except (AttributeError, LookupError, TypeError):
            raise ForelensError("The judge's answer is not a chat completion.") from None
