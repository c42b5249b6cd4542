"""The jobs that need the model. They run in this process or in a Ray worker, with no disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, Protocol

import torch

from analyses.run.importers.tokens import ImportedText
from analyses.run.manifest import Imported, ModelRecord
from analyses.run.records import Forced, Rollout, Sampled, Steered
from analyses.settings import Hardware, Settings
from interp.behaviors import Behavior, Prompt, forced_answer_for, scaffold_for
from interp.engine import Engine
from interp.engine.forward.hook_effect import hook_effect
from interp.engine.programs.asked import Asker
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.programs.reading import read_positions
from interp.engine.programs.sampling import (
    Task,
    TraceResiduals,
    read_residuals,
    resample,
    sample,
    sample_and_ask,
)
from interp.engine.requests import Program, Sampler
from interp.errors import ForelensError
from interp.model import dtype_name, load_model, model_id
from interp.site import Tap
from interp.store.digests import digest
from interp.text.chat import Chat, Decoding, chat_template
from interp.text.settling import Settled, settle_format
from interp.trace import Outcome, Trace
from steering.policies import Policy

Layers = Sequence[Tap]


class Sink(Protocol):
    def deliver(self, row: Any, tokens: int, rows: int = 1) -> None:
        """A row has finished, for so many tokens. What adds to an earlier one counts as 0 rows."""

    def step(self, tokens: int) -> None:
        """The model has taken a step."""


@dataclass(frozen=True)
class Described:
    model: ModelRecord
    dtype: str


def decoding_of(settings: Settings) -> Decoding:
    own = settings.model_dump(mode="json", exclude_none=True)
    return Decoding(**{one.name: own[one.name] for one in fields(Decoding) if one.name in own})


class Worker:
    """Each job takes its items as the batch has room, and delivers every row as it finishes."""

    def __init__(self, settings: Settings, hardware: Hardware, model: Any = None) -> None:
        self.hardware = hardware
        self.model = model or load_model(
            settings.model or "",
            hardware.device,
            settings.dtype,
            device_map=hardware.device_map,
            revision=settings.revision,
            trust_remote_code=hardware.trust_remote_code,
        )
        memory = int(hardware.memory_gb * 2**30) if hardware.memory_gb else None
        rule = settings.temperature, settings.top_p, settings.top_k
        self.engine = Engine(self.model, *rule, rows=hardware.batch_rows, memory=memory)
        self.sampler: Sampler = self.engine

    def slow_because(self) -> str | None:
        return self.engine.slow_because

    @property
    def forces_while_sampling(self) -> bool:
        """Whether forced answers find a response's keys and values still at hand."""
        return self.sampler is self.engine and not self.slow_because()

    def describe(self) -> Described:
        cfg, identity, template = self.model.cfg, model_id(self.model), chat_template(self.model)
        record = ModelRecord(
            name=identity.name,
            revision=identity.revision,
            hub_commit=getattr(self.model.original_model.config, "_commit_hash", None),
            template=digest(template),
            layers=cfg.n_layers,
            d_model=cfg.d_model,
            hook_effect=hook_effect(self.model),
        )
        return Described(record, dtype_name(self.model))

    def settle(self, settings: Settings, prompts: Sequence[Prompt], has_scaffold: bool) -> Settled:
        decoding = decoding_of(settings)
        return settle_format(
            self.model, prompts, decoding, settings.format, has_scaffold=has_scaffold
        )

    def prepare(
        self,
        settings: Settings,
        behavior: Behavior,
        prompts: Sequence[Prompt],
        imported: Imported | None = None,
    ) -> None:
        """Takes on a study, and checks that each of its prompts fits the model."""
        self.seed, self.behavior, decoding = settings.seed, behavior, decoding_of(settings)
        if imported:
            how = decoding, settings.format or "none"
            self.imported = ImportedText(self.model, prompts, *how, templated=imported.templated)
            self.chat = self.imported.chat
            return
        self.chat = Chat(self.model, decoding, settings.format)
        for prompt in prompts:
            self.task(prompt)
        if self.hardware.server and self.sampler is self.engine:
            from interp.engine.backends.vllm import Server

            url, most = self.hardware.server, self.hardware.server_requests
            rule = settings.temperature, most, settings.top_p, settings.top_k
            self.sampler = Server(url, self.model, *rule)

    def do(self, job: str, items: Iterable[Any], layers: Layers, sink: Sink) -> None:
        getattr(self, job)(items, layers, sink)

    def task(self, prompt: Prompt, layers: Layers = ()) -> Task:
        scaffolded = self.chat.format.name == "scaffold"
        scaffold = scaffold_for(self.behavior, prompt) if scaffolded else None
        start = self.chat.start(prompt, scaffold)
        question = Question.of(self.chat, start, forced_answer_for(self.behavior, prompt))
        return Task(prompt.id, start, self.seed, tuple(layers), question=question, chat=self.chat)

    def sample(
        self, items: Iterable[tuple[Prompt, list[int], bool]], layers: Layers, sink: Sink
    ) -> None:
        """An item's last field asks for forced answers too, if they can share the pass."""
        served = self.sampler is not self.engine
        layers, shares = () if served else layers, self.forces_while_sampling

        def finished(trace: Trace, residuals: TraceResiduals | None) -> None:
            sink.deliver(Sampled(replace(trace, served=served), residuals), trace.tokens_spent)

        def asking(task: Task, number: int, force: bool) -> Program[None]:
            trace, odds = yield from sample_and_ask(task, number, force, finished)
            if odds and task.question:
                tokens = sum(one is not None for one in odds) * task.question.tokens
                sink.deliver(Forced(trace.key, odds), tokens, rows=0)

        def programs() -> Iterator[Program[Any]]:
            for prompt, numbers, forced in items:
                task = self.task(prompt, layers)
                force = forced and shares and task.question is not None
                if force or any(tap.asked for tap in layers):
                    yield from (asking(task, number, force) for number in numbers)
                else:
                    yield sample(task, numbers, read=bool(layers), finished=finished)

        _drain(self.sampler.run(programs(), layers, on_step=_sampled(sink)))

    def resample(
        self, items: Iterable[tuple[Prompt, Trace, dict[int, list[int]]]], _: Layers, sink: Sink
    ) -> None:
        def finished(trace: Trace, step: int, number: int, outcome: Outcome) -> None:
            rollout = Rollout(
                **vars(outcome), prompt=trace.prompt, trace=trace.key, step=step, number=number
            )
            sink.deliver(rollout, outcome.tokens_spent)

        def program(prompt: Prompt, trace: Trace, wanted: dict[int, list[int]]) -> Program[Any]:
            settled, done = partial(self.behavior.grader.settled, prompt), partial(finished, trace)
            return resample(self.task(prompt), trace, wanted, settled, finished=done)

        _drain(self.sampler.run((program(*item) for item in items), on_step=_sampled(sink)))

    def force(self, items: Iterable[tuple[Prompt, Trace]], _: Layers, sink: Sink) -> None:
        def program(prompt: Prompt, trace: Trace) -> Program[None]:
            odds: list[float | None] = [None] * len(trace.parts)
            if question := self.task(prompt).question:
                odds = yield from forced_answers(question, trace)
            sink.deliver(Forced(trace.key, odds), len(trace.response_ids))

        _drain(self.sampler.run((program(*item) for item in items), on_step=_computed(sink)))

    def steer(
        self, items: Iterable[tuple[str, Policy, Prompt, list[int]]], layers: Layers, sink: Sink
    ) -> None:
        def delivering(arm: str, policy: Policy, program: Program[list[Trace]]) -> Program[None]:
            for trace in (yield from program):
                own = {field.name: getattr(trace, field.name) for field in fields(trace)}
                sink.deliver(Steered(**own, arm=arm, origin=policy.origin), trace.tokens_spent)

        def programs(
            alike: Iterable[tuple[str, Policy, Prompt, list[int]]],
        ) -> Iterator[Program[None]]:
            for arm, policy, prompt, numbers in alike:
                plain = self.task(prompt).cursor.rules.prompt_ids
                task = replace(self.task(policy.reword(prompt), layers), plain_prompt_ids=plain)
                yield from (delivering(arm, policy, one) for one in policy.programs(task, numbers))

        # Hooks act on the whole batch, so a policy that has any runs alone.
        for _, alike in groupby(items, lambda item: item[0] if item[1].hooks else None):
            first = next(alike)
            for name, _ in first[1].hooks:
                if isinstance(name, str) and name not in self.model.hook_dict:
                    raise ForelensError(f"This model has no hook {name}. See model.hook_dict.")
            with self.model.hooks(fwd_hooks=list(first[1].hooks)):
                own = programs(chain([first], alike))  # noqa: B031
                _drain(self.engine.run(own, layers, on_step=_sampled(sink)))

    def read(self, items: Iterable[tuple[Prompt, Trace]], layers: Layers, sink: Sink) -> None:
        def program(prompt: Prompt, trace: Trace) -> Program[TraceResiduals]:
            if trace.published:
                start = self.chat.follow(trace.prompt_ids, self.chat.context)
                return read_residuals(trace, layers, Asker(self.chat, start))
            return read_residuals(trace, layers, self.task(prompt).asker)

        self._read(program, items, layers, sink)

    def read_tokens(
        self, items: Iterable[tuple[Prompt, Trace]], layers: Layers, sink: Sink
    ) -> None:
        """Every response token but the special ones, whose huge residuals would distort an SAE."""

        def program(_: Prompt, trace: Trace) -> Program[TraceResiduals]:
            tokens, cfg = trace.prompt_ids + trace.response_ids, self.model.cfg
            places = range(len(trace.prompt_ids), len(tokens))
            ordinary = [place for place in places if tokens[place] not in self.chat.special_tokens]
            none = torch.empty(0, len(layers), cfg.d_model, dtype=cfg.dtype)
            found = (yield from read_positions(tokens, ordinary)).cpu() if ordinary else none
            return TraceResiduals(found, none.sum(0))

        self._read(program, items, layers, sink)

    def _read(
        self,
        program: Callable[[Prompt, Trace], Program[TraceResiduals]],
        items: Iterable[tuple[Prompt, Trace]],
        layers: Layers,
        sink: Sink,
    ) -> None:
        def delivering(prompt: Prompt, trace: Trace) -> Program[None]:
            tokenized = self.imported.tokenized(prompt, trace) if trace.published else trace
            found = yield from program(prompt, tokenized)
            sink.deliver((trace.key, found), len(tokenized.response_ids))

        programs = (delivering(*item) for item in items)
        _drain(self.engine.run(programs, layers, residuals_only=True, on_step=_computed(sink)))


def _sampled(sink: Sink) -> Callable[[int, int], None]:
    return lambda sampled, _read: sink.step(sampled)


def _computed(sink: Sink) -> Callable[[int, int], None]:
    return lambda sampled, read: sink.step(sampled + read)


def _drain(results: Iterator[Any]) -> None:
    for _ in results:
        pass
