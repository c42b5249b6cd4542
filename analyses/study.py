"""A study: each result is computed when it is first asked for, and kept in the run folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from analyses import arms, probing
from analyses.geometry import transfer_rows
from analyses.report import Report
from analyses.sampling import Sampling
from analyses.splits import SPLITS
from interp.activations import Activations
from interp.behaviors import Prompt
from interp.calibration import calibrated
from interp.errors import ForelensError
from interp.labels import with_labels
from interp.probes import Probe
from interp.run_folder import DamagedFile, digest
from interp.trace import Trace, grade_counts
from steering import FPCG, Policy, Sentence, Vector, generate
from steering.vectors import difference_in_means


class Study(Sampling):
    """`Study(folder, model=, behavior=, **settings)` starts a run; `Study(folder)` resumes one."""

    def traces(self, split: str) -> list[Trace]:
        self.ensure_traces(split)
        return self.stored_traces(split)

    def activations(self, split: str, layers: Iterable[int] | None = None) -> Activations:
        """Labelled residuals at each sentence end. Test labels are plain resampled means.

        Without `layers`, any layer can be asked of the result, and is read when it is.
        """
        traces = self.traces(split)
        if not traces:
            raise ForelensError(f"This run has no {split} prompts.")
        self.ensure_rollouts(self.to_resample(split))
        chosen = tuple(range(self.depth) if layers is None else layers)
        if layers is not None:
            self.ensure_activations(traces, chosen)
        keys = [trace.key for trace in traces]
        missed: list[int] = []

        def read_layer(layer: int) -> Any:
            if not self.store.held(layer).keys() >= set(keys):
                # A second miss suggests a loop over layers, and one pass reads them all.
                self.ensure_activations(traces, chosen if missed else [layer])
                missed.append(layer)
            return self.store.ends(layer, keys)

        way = "resampled" if split == "test" else self.settings.labels
        return with_labels(Activations(self.rows(split), chosen, self.model_id, read_layer), way)

    def vector(self, layer: int) -> Vector:
        """The difference in means over the training responses' answer tokens."""
        if self.imported:
            raise ForelensError("An imported run keeps no answer tokens, so it has no vector.")
        traces = self.traces("train")
        graded = [trace for trace in traces if trace.grade is not None]
        self.require_both_classes([trace.grade for trace in graded])
        # Kept, because one that differed by rounding would make every steered arm a new one.
        inputs = digest([(trace.key, trace.grade) for trace in graded])
        path = self.folder.file("vectors", f"layer-{int(layer)}-{inputs}.safetensors")
        with suppress(ForelensError):
            return Vector.load(path)
        self.ensure_activations(traces, [layer])
        vector = difference_in_means(
            self.model_id.site(layer),
            self.store.answer_sums(layer, [trace.key for trace in graded]),
            [len(trace.answer_positions) for trace in graded],
            [trace.grade or 0 for trace in graded],
        )
        with self.working():
            vector.save(path)
        return vector

    def require_both_classes(self, values: Sequence[float | None]) -> None:
        seen = {value for value in values if value is not None}
        kept = f"The samples are kept: see forelens report {self.folder.path}"
        counts = grade_counts(self.stored_traces("train"))
        if not seen:
            raise ForelensError(
                f"Nothing is gradable: {counts['cut_off']} training responses were cut off and "
                f"{counts['unparseable']} unparseable. Check --max-tokens and --format. {kept}"
            )
        if len(seen) == 1:
            if counts["truncated"]:
                kept = f"{counts['truncated']} of them reached --max-tokens. {kept}"
            raise ForelensError(
                f"One class only: every graded training response is {seen.pop():g}, where 1 means "
                f"that the model {self.meaning}. A probe needs both. {kept}"
            )

    def sample(self) -> None:
        """Responses, their activations, and the rollouts that label them."""
        self.ensure_traces(*SPLITS)
        self.ensure_rollouts([trace for split in SPLITS for trace in self.to_resample(split)])

    def probe(self) -> dict[str, Any]:
        return self._stage("probes", probing.sweep)

    def features(self) -> dict[str, Any]:
        return self._stage("features", probing.features)

    def steer(self) -> dict[str, Any]:
        return self._stage("steering", arms.steer)

    def run(self) -> Report:
        """Every stage."""
        with self.working():
            self.probe()
            self.features()
            if not self.imported:
                self.steer()
        return self.report()

    def report(self) -> Report:
        return Report(self)

    def _stage(self, name: str, compute: Callable[["Study"], dict[str, Any]]) -> dict[str, Any]:
        with self.working():
            self.ensure_traces(*SPLITS)
            self.require_both_classes([trace.value for trace in self.stored_traces("train")])
            self.sample()
            try:
                saved = self.result(name)
            except DamagedFile as damage:
                self.set_aside(damage.path)
                saved = None
            # Steering is only tallied again, which redraws whatever a damaged part held.
            return saved if saved and name != "steering" else self.save_result(name, compute(self))

    def chosen_probe(self, kind: str | None = None) -> Probe:
        """The linear, mlp, detection or sae probe at the layer that did best on validation."""
        return probing.chosen_probe(self, kind or self.settings.probe)

    def calibrated_probe(self) -> Probe:
        """The chosen probe, rescaled on validation so that FPCG can aim it at a rate."""
        probe = self.chosen_probe()
        return calibrated(probe, self.activations("val", [probe.layer]))

    def feature_vector(self) -> Vector:
        """The decoder direction of the top prediction feature, pointed toward the behaviour."""
        return probing.feature_vector(self)

    def compare(
        self, *policies: Policy, split: str = "test", responses: int | None = None
    ) -> pd.DataFrame:
        """One row for each policy, on the same prompts, seeds and grader."""
        count = responses or self.settings.steer_responses
        rows, _ = arms.measure(self, [arms.Arm.of(policy) for policy in policies], split, count)
        frame = pd.DataFrame(rows)
        frame.attrs = {"meaning": self.meaning, "format": self.settings.format}
        return frame

    def transfer(self, other: "Study") -> pd.DataFrame:
        """This study's prediction probe, scored on the test prompts of another behaviour."""
        probe = self.chosen_probe("linear")
        seen = {prompt.text for split in ("train", "val") for prompt in self.prompts(split)}
        test = other.activations("test", [probe.layer])
        unseen = [prompt.id for prompt in other.prompts("test") if prompt.text not in seen]
        if not unseen:
            raise ForelensError("The probe was fitted on every test prompt of the other run.")
        return pd.DataFrame(transfer_rows(probe, test.where(prompt=unseen)))

    def generate(
        self, prompt: str, policy: FPCG | Probe | None = None, *, seed: int | None = None
    ) -> Iterator[Sentence]:
        """One response as it is written; by default the study's probe only watches it."""
        policy = policy or self.chosen_probe()
        systems = {known.system for known in self.prompts("train")}
        worker = self.local_worker
        return generate(
            worker.model,
            Prompt("", prompt, systems.pop() if len(systems) == 1 else None),
            policy,
            scaffold=self.behavior.scaffold,
            decoding=worker.chat.decoding,
            format=self.settings.format,
            seed=self.settings.seed if seed is None else seed,
        )

    @property
    def model(self) -> Any:
        """The hooked model."""
        return self.local_worker.model

    @property
    def local_worker(self) -> Any:
        if self.hardware.workers:
            raise ForelensError(
                "With workers, the model is not in this process. Leave out --workers."
            )
        return self.crew.worker  # type: ignore[attr-defined]
