"""The policies on offer, by the names that clients pass as `model`, and a request's own."""

import secrets
from dataclasses import dataclass, replace
from functools import lru_cache
from math import copysign
from pathlib import Path
from typing import Any

from analyses.live import Source
from analyses.report.findings import find
from analyses.run.layers import vector_layers
from analyses.serving.protocol import MOST_CANDIDATES, ChatRequest, Refusal
from analyses.study import Study
from interp.engine.programs.sampling import Task
from interp.errors import ForelensError, unknown
from interp.model import model_id
from interp.text.calls import CallSyntax
from interp.text.chat import Chat
from interp.text.prompt import Prompt
from steering import FPCG, AddVector, Policy, Unsteered, Vector
from steering.live import as_prompt
from steering.policies import DIRECTIONS
from steering.scorers import Scorer, alarm_of, as_scorer

_SCOPES = {"vector": "response", "vector-reasoning": "reasoning"}  # the first arm that ran serves
_NEARLY_GREEDY = 0.1  # below this temperature or top_p, candidates hardly differ
_KEPT_FOR_READING = 32  # tokens of the context, for closing the reasoning to read there


def offered_policies(
    source: Source,
    candidates: int | None = None,
    select_answer: bool = True,
    vector: str | Path | None = None,
    multiplier: float | None = None,
) -> dict[str, Policy]:
    if (count := source.candidates if candidates is None else candidates) > MOST_CANDIDATES:
        raise ForelensError(
            f"The server draws at most {MOST_CANDIDATES} --candidates, not {count}."
        )
    policies: dict[str, Policy] = {"watch": Unsteered()}
    for way in DIRECTIONS:
        policies[way] = FPCG(source.reader, way, count, select_answer=select_answer)
    for way, edit in _vectors(source, vector, multiplier).items():
        edit.check(model_id(source.engine.model))
        policies[f"vector-{way}"] = edit
    return policies


def _vectors(
    source: Source, file: str | Path | None, multiplier: float | None
) -> dict[str, AddVector]:
    """By direction. There are none until a strength is known."""
    study = source.study
    if multiplier is not None and not multiplier > 0:
        raise ForelensError("--multiplier is a strength above 0. The model's name gives its sign.")
    if (file and not multiplier) or (multiplier and not file and not study):
        raise ForelensError("Give both --vector and --multiplier.")
    if file and multiplier:
        own = Vector.load(Path(file).expanduser())
        return {way: AddVector(own, sign * multiplier) for way, sign in DIRECTIONS.items()}
    return _vectors_of_study(study, multiplier) if study else {}


def _vectors_of_study(study: Study, multiplier: float | None) -> dict[str, AddVector]:
    run, found = study.work.run, {}
    rows = result.values["steering"] if (result := run.result("steering")) else []
    for way, sign in DIRECTIONS.items():
        arms = (find(rows, method=method, direction=way) for method in _SCOPES)
        if row := next(filter(None, arms), None):
            strength = sign * multiplier if multiplier else row["multiplier"]
            vector = study.vector(row["layer"])
            found[way] = AddVector(vector, strength, scope=_SCOPES[row["method"]])
        elif multiplier:
            layer = vector_layers(study.settings, run.model.layers)[0]
            found[way] = AddVector(study.vector(layer), sign * multiplier)
    return found


@dataclass(frozen=True)
class Prepared:
    """A request that has passed every check."""

    asked: ChatRequest
    prompt: Prompt
    policy: Policy
    task: Task
    chat: Chat
    syntax: CallSyntax | None  # if tools are offered
    opening: str

    @property
    def settings(self) -> dict[str, Any]:
        """What decided the reply, which a request need not have said."""
        decoding = self.chat.decoding
        names = "temperature", "top_p", "top_k", "max_tokens", "reasoning_budget"
        described = {name: self.policy.describe()[name] for name in ("method", "setting")}
        return described | {"seed": self.task.seed} | {n: getattr(decoding, n) for n in names}


class Models:
    def __init__(self, source: Source, policies: dict[str, Policy]) -> None:
        self.source, self.policies = source, policies
        self.scorer: Scorer = as_scorer(source.reader)
        asked = (len(source.chat.encode(tap.question)) for tap in self.scorer.taps)
        self.context = source.chat.context - _KEPT_FOR_READING - sum(asked)

    def named(self, name: str) -> Policy:
        if name in self.policies:
            return self.policies[name]
        cause = str(unknown("model", name, self.policies))
        if name in (f"vector-{way}" for way in DIRECTIONS):
            cause = "No vector is served. Run `forelens steer`, or give --vector and --multiplier."
        raise Refusal(cause, 404, "model_not_found", "model")

    def prepare(self, asked: ChatRequest) -> Prepared:
        source, policy = self.source, _refined(self.named(asked.model), asked)
        tools = asked.tools if asked.tool_choice == "auto" else []
        prompt = as_prompt(asked.messages, source.system, tools)
        chat = source.chat.with_decoding(
            max_tokens=self._max_tokens(asked, prompt),
            reasoning_budget=asked.reasoning_budget or source.chat.decoding.reasoning_budget,
            **self._sampling(asked, policy),
        )
        syntax = chat.template.calls.syntax if tools else None
        if tools and not (syntax and chat.format.name != "scaffold"):
            raise Refusal("This model's tool calls cannot be read.", param="tools")
        if asked.reasoning_budget and not chat.format.closes:
            raise Refusal("This model marks no reasoning to close.", param="reasoning_budget")
        repeatable = 0 if asked.temperature == 0 else secrets.randbits(32)
        task = source.task(prompt, repeatable if asked.seed is None else asked.seed, chat)
        if asked.stop_at_alarm and not alarm_of(self.scorer, task):
            raise Refusal("The probe has no alarm. Run `forelens monitor`.", param="stop_at_alarm")
        return Prepared(asked, prompt, policy, task, chat, syntax, source.opening)

    def _max_tokens(self, asked: ChatRequest, prompt: Prompt) -> int:
        length = len(self.source.chat.prompt_ids(prompt))
        wanted, room = asked.max_completion_tokens or asked.max_tokens, self.context - length
        if (wanted or 1) > room:
            raise Refusal(
                f"This model's maximum context length is {self.context} tokens. The messages have "
                f"{length}, and the reply needs {wanted or 1} more.",
                code="context_length_exceeded",
                param="messages",
            )
        return wanted or min(room, self.source.chat.decoding.max_tokens)

    def _sampling(self, asked: ChatRequest, policy: Policy) -> dict[str, Any]:
        """FPCG needs candidates that differ, so it never decodes greedily."""
        names, decoding = ("temperature", "top_p", "top_k"), self.source.chat.decoding
        usual = {name: getattr(decoding, name) for name in names}
        wanted = usual | asked.model_dump(include=set(names), exclude_none=True)
        if isinstance(policy, FPCG) and policy.candidates > 1:
            free = {"temperature": 1.0, "top_p": None, "top_k": None}
            return next(one for one in (wanted, usual, free) if not _is_greedy(**one))
        return wanted | {"temperature": 1.0, "top_k": 1} if wanted["temperature"] < 1e-5 else wanted


def _is_greedy(temperature: float, top_p: float | None, top_k: int | None) -> bool:
    return min(temperature, top_p or 1) < _NEARLY_GREEDY or top_k == 1


@lru_cache(maxsize=64)
def _at_strength(policy: AddVector, strength: float) -> AddVector:
    """Requests share keys and values only under the very same edit."""
    return replace(policy, multiplier=copysign(strength, policy.multiplier))


def _refined(policy: Policy, asked: ChatRequest) -> Policy:
    takes = {"candidates": FPCG, "adaptive": FPCG, "reasoning_only": FPCG, "multiplier": AddVector}
    given = asked.model_dump(include=set(takes), exclude_none=True)
    for name in given:
        if not isinstance(policy, takes[name]):
            raise Refusal(f"The model {asked.model!r} takes no {name}.", param=name)
    if isinstance(policy, AddVector) and asked.multiplier:
        return _at_strength(policy, asked.multiplier)
    if "reasoning_only" in given:
        given["select_answer"] = not given.pop("reasoning_only")
    return replace(policy, **given) if isinstance(policy, FPCG) and given else policy
