"""A request as OpenAI's API defines it, the fields that forelens adds, and their limits."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from interp.errors import ForelensError

MOST_BODY_BYTES = 2 * 2**20
MOST_CANDIDATES = 64
MOST_CHOICES = 16
MOST_STOPS = 16

_IGNORED = ("user", "metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier")
# Clients send these by default. Any other value would change the reply, and is refused.
_ONLY: dict[str, Any] = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "min_p": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
}

Count = Annotated[int, Field(ge=1, le=2**31)]
Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class Refusal(ForelensError):
    def __init__(
        self, message: str, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
        kind = kinds.get(self.status, "invalid_request_error")
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """A field that it does not know is refused: a misspelt one would go unnoticed."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    model: str = Field(max_length=200)
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none"] = "auto"
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    stop: list[Stop] = Field([], max_length=MOST_STOPS)

    top_k: Count | None = None
    reasoning_budget: Count | None = None
    candidates: int | None = Field(None, ge=1, le=MOST_CANDIDATES)
    adaptive: bool | None = None
    reasoning_only: bool | None = None
    multiplier: float | None = Field(None, gt=0, le=1000)
    stop_at_alarm: bool = False
    return_token_ids: bool = False

    @staticmethod
    def of(body: bytes) -> "ChatRequest":
        try:
            return ChatRequest.model_validate_json(body)
        except ValidationError as error:
            fault = error.errors()[0]
            param = ".".join(map(str, fault["loc"]))[:100] or None
            is_unknown = fault["type"] == "extra_forbidden"
            cause = "the server has no such field" if is_unknown else fault["msg"]
            cause = cause.removeprefix("Value error, ")
            raise Refusal(f"{param}: {cause}." if param else f"{cause}.", param=param) from None

    @model_validator(mode="before")
    @classmethod
    def _without_what_changes_nothing(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: own for name, own in given.items() if own is not None}
        for name in given.keys() & _ONLY.keys():
            if given[name] != _ONLY[name]:
                raise ValueError(f"{name} is not supported. Leave it out")
        return {name: own for name, own in given.items() if name not in (*_IGNORED, *_ONLY)}

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given
