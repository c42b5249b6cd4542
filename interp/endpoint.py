"""Calling a server that the user has named: JSON in and out, with retries and a key."""

import os
from typing import Any

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from interp.errors import ForelensError

ATTEMPTS = 7
BACK_OFF = wait_random_exponential(multiplier=1, max=60)
TIMEOUT = httpx.Timeout(600, connect=10)


class BadRequest(ForelensError):
    """The server understood this one request, and will not serve it."""


def key_in(variable: str) -> str:
    """An API key from the environment; empty if there is none."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ForelensError(f"{variable} holds characters that a header cannot.")
    return key


class Endpoint:
    """It follows no redirect, so the key goes to `url` alone."""

    def __init__(self, role: str, url: str, key_variable: str, connections: int) -> None:
        self._role, self._key_variable = role, key_variable
        self._key = key_in(key_variable)
        if not url.startswith(("http://", "https://")):
            raise ForelensError(f"The {role}'s URL must start with http:// or https://.")
        try:
            self._client = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=TIMEOUT,
                limits=httpx.Limits(max_connections=connections),
            )
        except httpx.InvalidURL as error:
            raise ForelensError(f"The {role}'s URL is not valid: {error}.") from None

    def call(self, path: str, body: dict[str, Any] | None = None, attempts: int = 0) -> Any:
        def once() -> Any:
            method = "GET" if body is None else "POST"
            return self._client.request(method, path, json=body).raise_for_status().json()

        retrying = Retrying(
            retry=retry_if_exception(_is_passing),
            stop=stop_after_attempt(attempts or ATTEMPTS),
            wait=BACK_OFF,
            reraise=True,
        )
        try:
            return retrying(once)
        except httpx.HTTPStatusError as error:
            status, said = error.response.status_code, error.response.text
            said = said.replace(self._key, "...") if self._key else said
            why = f"Set {self._key_variable}." if status in (401, 403) else said[:400]
            kind = BadRequest if status in (400, 413, 422) else ForelensError
            raise kind(f"The {self._role} answered {path} with status {status}. {why}") from None
        except (httpx.HTTPError, ValueError) as error:
            raise ForelensError(
                f"No usable answer from the {self._role} at {path}: {error!r}"
            ) from None


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429) or error.response.is_server_error
    return isinstance(
        error, httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
    )
