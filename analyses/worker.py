"""The work that needs the model. It runs in this process or in a Ray worker, with no disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from analyses.run import Rollout, Steered
from analyses.settings import Hardware, Settings
from interp.behaviors import Behavior, Prompt, scaffold_for
from interp.chat import Chat, Decoding, chat_template
from interp.engine import Engine
from interp.engine.requests import Program, Sampler
from interp.errors import ForelensError
from interp.hook_effect import hook_effect
from interp.model import load_model, model_id
from interp.reading import read_positions, tokenize_sentences
from interp.rollouts import Task, TraceResiduals, read_residuals, resample, sample, tagged
from interp.run_folder import digest
from interp.trace import Trace
from steering.policies import Policy

Tick = Callable[[int], None]  # told how many more items are done


def _ignore(_done: int) -> None:
    pass


class Worker:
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
        self.engine = Engine(
            self.model, settings.temperature, rows=hardware.batch_rows, memory=memory
        )
        self.sampler: Sampler = self.engine

    def describe(self) -> dict[str, Any]:
        cfg, identity = self.model.cfg, model_id(self.model)
        return {
            "name": identity.name,
            "revision": identity.revision,
            "hub_commit": getattr(self.model.original_model.config, "_commit_hash", None),
            "hook_effect": hook_effect(self.model),
            "dtype": str(cfg.dtype).removeprefix("torch."),
            "layers": cfg.n_layers,
            "d_model": cfg.d_model,
            "template": chat_template(self.model),
            "slow_because": self.engine.slow_because,
        }

    def prepare(self, settings: Settings, behavior: Behavior, prompts: Sequence[Prompt]) -> None:
        """Takes on a study, and checks that each of its prompts fits the model."""
        self.seed, self.behavior = settings.seed, behavior
        limits = settings.max_tokens, settings.sentence_cap, settings.reasoning_budget
        decoding = Decoding(settings.temperature, *limits, date=str(settings.date))
        self.chat = Chat(self.model, decoding, settings.format)
        for prompt in prompts:
            self.task(prompt)
        if self.hardware.server and self.sampler is self.engine:
            from interp.server import Server

            url, most = self.hardware.server, self.hardware.server_requests
            self.sampler = Server(url, self.model, settings.temperature, most)

    def task(self, prompt: Prompt, layers: Sequence[int] = ()) -> Task:
        scaffolded = self.chat.format.name == "scaffold"
        scaffold = scaffold_for(self.behavior, prompt) if scaffolded else None
        return Task(prompt.id, self.chat.start(prompt, scaffold), self.seed, tuple(layers))

    def sample(
        self, items: Sequence[tuple[Prompt, list[int]]], layers: Sequence[int], tick: Tick = _ignore
    ) -> list[tuple[Trace, TraceResiduals | None]]:
        read = self.sampler is self.engine and bool(layers)
        programs = (sample(self.task(prompt), numbers, read=read) for prompt, numbers in items)
        found = _in_order(self.sampler.run, programs, tick, layers if read else ())
        served = self.sampler is not self.engine
        return [(replace(trace, served=served), own) for pairs in found for trace, own in pairs]

    def resample(
        self, items: Sequence[tuple[Prompt, Trace, dict[int, list[int]]]], tick: Tick = _ignore
    ) -> list[Rollout]:
        programs = (
            resample(
                self.task(prompt), trace, wanted, partial(self.behavior.grader.settled, prompt)
            )
            for prompt, trace, wanted in items
        )
        found = _in_order(self.sampler.run, programs, tick)
        return [
            Rollout(**vars(outcome), prompt=prompt.id, trace=trace.key, step=step, number=number)
            for (prompt, trace, wanted), by_step in zip(items, found, strict=True)
            for step, outcomes in by_step.items()
            for number, outcome in zip(wanted[step], outcomes, strict=True)
        ]

    def read(
        self, items: Sequence[tuple[Prompt, Trace]], layers: Sequence[int], tick: Tick = _ignore
    ) -> dict[str, TraceResiduals]:
        traces = [self._tokenized(prompt, trace) for prompt, trace in items]
        run = partial(self.engine.run, residuals_only=True)
        found = _in_order(run, map(read_residuals, traces), tick, layers)
        return {trace.key: residuals for (_, trace), residuals in zip(items, found, strict=True)}

    def read_tokens(
        self, items: Sequence[tuple[Prompt, Trace]], layers: Sequence[int], tick: Tick = _ignore
    ) -> dict[str, Float[Tensor, "token layer d_model"]]:
        """Every response token but the special ones, whose huge residuals would distort an SAE."""

        def program(trace: Trace) -> Program[Tensor]:
            tokens = trace.prompt_ids + trace.response_ids
            places = range(len(trace.prompt_ids), len(tokens))
            ordinary = [place for place in places if tokens[place] not in self.chat.special_tokens]
            if not ordinary:
                return torch.empty(
                    0, len(layers), self.model.cfg.d_model, dtype=self.model.cfg.dtype
                )
            return (yield from read_positions(tokens, ordinary)).cpu()

        programs = (program(self._tokenized(prompt, trace)) for prompt, trace in items)
        found = _in_order(partial(self.engine.run, residuals_only=True), programs, tick, layers)
        return {trace.key: tokens for (_, trace), tokens in zip(items, found, strict=True)}

    def steer(
        self, items: Sequence[tuple[Policy, Prompt, list[int]]], tick: Tick = _ignore
    ) -> list[Steered]:
        layers = sorted({layer for policy, _, _ in items for layer in policy.read_layers})

        def programs() -> Iterator[Program[Any]]:
            for policy, prompt, numbers in items:
                task, arm = self.task(policy.reword(prompt), layers), digest(policy.describe())
                task = replace(task, plain_prompt_ids=self.task(prompt).cursor.rules.prompt_ids)
                yield from (tagged(arm, program) for program in policy.programs(task, numbers))

        found = []
        for arm, traces in self.engine.run(programs(), layers):
            found += [Steered(**vars(trace), arm=arm) for trace in traces]
            tick(len(traces))
        return sorted(found, key=lambda one: (one.arm, one.prompt, one.response))

    def _tokenized(self, prompt: Prompt, trace: Trace) -> Trace:
        """A published trace is text, and its prompt has been through the chat template already."""
        if not trace.published:
            return trace
        ids, ends = tokenize_sentences(self.model.tokenizer, trace.sentences)
        prompt_ids, reasoning = self.chat.encode(prompt.text), trace.reasoning_sentences
        if len(prompt_ids) + len(ids) > self.chat.context:
            raise ForelensError(
                f"A published response passes the context of {self.chat.context} tokens."
            )
        start = [0, *ends][reasoning] if reasoning < len(ends) else None
        return replace(
            trace, prompt_ids=prompt_ids, response_ids=ids, ends=ends, answer_start=start
        )


def _in_order(
    run: Callable[..., Iterator[Any]],
    programs: Iterable[Program[Any]],
    tick: Tick,
    layers: Sequence[int] = (),
) -> list[Any]:
    results = {}
    for place, result in run((tagged(place, one) for place, one in enumerate(programs)), layers):
        results[place] = result
        tick(1)
    return [results[place] for place in range(len(results))]
