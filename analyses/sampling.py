"""Filling in what a run lacks: responses, rollouts, activations and steered responses."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from analyses.crew import into_parts
from analyses.grading import GradedRun
from analyses.layers import cached_layers
from analyses.run import as_record
from interp.errors import ForelensError
from interp.run_folder import digest
from interp.site import check_layers
from interp.trace import Trace

if TYPE_CHECKING:
    from interp.activation_store import ActivationStore
    from steering.policies import Policy

_LAYERS_IN_A_ROW = 8  # a part with more layers holds fewer responses, to bound its memory


class Sampling(GradedRun):
    @cached_property
    def store(self) -> "ActivationStore":
        from interp.activation_store import ActivationStore

        return ActivationStore(self.folder, self.set_aside)

    def work(
        self, stage: str, job: str, parts: list[list[Any]], *shared: Any, total: int | None = None
    ) -> Iterator[Any]:
        if parts := [part for part in parts if part]:
            if job in ("sample", "resample", "steer"):
                self.grader.grade([], [])  # a missing grader is better found before the work
            crew = self.crew
            tick = self.progress.stage(stage, total or sum(map(len, parts)))
            yield from crew.map(job, parts, *shared, tick=tick)

    def ensure_traces(self, *splits: str) -> None:
        if self.imported:
            return
        layers = cached_layers(self.settings, self.depth)
        with self.working():
            have = self.base_traces()
            wanted = [(p, self.settings.responses_in(s)) for s in splits for p in self.prompts(s)]
            weight = -(-len(layers) // _LAYERS_IN_A_ROW)
            parts = [
                [
                    (prompt, missing)
                    for prompt, count in part
                    if (missing := [n for n in range(count) if (prompt.id, n) not in have])
                ]
                for part in into_parts(
                    wanted, lambda item: item[1] * weight, self.hardware.part_rows
                )
            ]
            for found in self.work("Sampling responses", "sample", parts, layers):
                # The traces go last: once they are there, the part counts as done.
                if residuals := {trace.key: own for trace, own in found if own}:
                    self.store.add(layers, residuals)
                self.folder.add_part("traces", (as_record(trace) for trace, _ in found))
            self.grade(again=False)

    def ensure_rollouts(
        self, traces: Sequence[Trace], stage: str = "Resampling", first_step: int = 0
    ) -> None:
        def steps(trace: Trace) -> range:
            # The bare prompt is resampled once, with its first response.
            return range(max(first_step, min(1, trace.response)), max(1, len(trace.ends)))

        with self.working():
            have, count = self.rollouts(), self.settings.rollouts

            def missing(trace: Trace) -> dict[int, list[int]]:
                lacking = {
                    s: [n for n in range(count) if n not in have.get((trace.key, s), ())]
                    for s in steps(trace)
                }
                return {step: numbers for step, numbers in lacking.items() if numbers}

            ordered = sorted(
                {t.key: t for t in traces}.values(), key=lambda t: (t.prompt, t.response, t.key)
            )
            parts = [
                [(self.all_prompts[t.prompt], t, todo) for t in part if (todo := missing(t))]
                for part in into_parts(
                    ordered, lambda t: len(steps(t)) * count, self.hardware.part_rows
                )
            ]
            for rollouts in self.work(stage, "resample", parts):
                self.folder.add_part("rollouts", map(as_record, rollouts))
            self.grade(again=False)

    def ensure_activations(self, traces: Sequence[Trace], layers: Sequence[int]) -> None:
        check_layers(layers, self.depth)
        with self.working():
            held = {layer: self.store.held(layer) for layer in layers}
            lacking = [layer for layer in layers if any(t.key not in held[layer] for t in traces)]
            # Reading a trace costs one pass, where sampling it took a step for each token.
            weight = -(-len(layers) // _LAYERS_IN_A_ROW)
            parts = [
                [
                    (self.all_prompts[t.prompt], t)
                    for t in part
                    if any(t.key not in held[n] for n in lacking)
                ]
                for part in into_parts(traces, lambda _: weight, self.hardware.part_rows)
            ]
            for residuals in self.work("Reading activations", "read", parts, lacking):
                self.store.add(lacking, residuals)

    def ensure_steered(
        self, policies: Sequence["Policy"], split: str, responses: int, stage: str = "Steering"
    ) -> list[list[Trace]]:
        """Each policy's responses. All arms share the prompts, the seeds and the grader."""
        from steering.policies import Unsteered

        if self.imported:
            raise ForelensError(
                "An imported run has no grader for new responses, so it cannot steer."
            )
        for policy in policies:
            policy.check(self.model_id)
        arms = [digest(policy.describe()) for policy in policies]
        keys = [(prompt.id, n) for prompt in self.prompts(split) for n in range(responses)]

        def stored() -> dict[tuple[str, str, int], Trace]:
            plain = digest(Unsteered().describe())
            found = {(t.arm, t.prompt, t.response): t for t in self.stored("steered")}
            return found | {
                (plain, *key): trace
                for key, trace in self.base_traces().items()
                if not trace.served
            }

        with self.working():
            have = stored()
            # By prompt, so that the arms share its computation.
            wanted = [
                (arm, policy, prompt)
                for prompt in self.prompts(split)
                for arm, policy in dict(zip(arms, policies, strict=True)).items()
            ]
            parts = [
                [
                    (policy, prompt, missing)
                    for arm, policy, prompt in part
                    if (missing := [n for n in range(responses) if (arm, prompt.id, n) not in have])
                ]
                for part in into_parts(
                    wanted, lambda item: item[1].rows * responses, self.hardware.part_rows
                )
            ]
            total = sum(len(item[2]) for part in parts for item in part)
            for traces in self.work(stage, "steer", parts, total=total):
                self.folder.add_part("steered", map(as_record, traces))
            self.grade(again=False)
            have = stored()
        return [[have[arm, *key] for key in keys] for arm in arms]

    def save_result(self, stage: str, result: dict[str, Any]) -> dict[str, Any]:
        saved = {"inputs": self.inputs_of(stage), "check": digest(result), "result": result}
        self.folder.write_json(saved, "results", f"{stage}.json")
        return result
