"""A study: each result is computed when it is first asked for, and kept in the run folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from analyses.arms import costs
from analyses.arms import stage as arms
from analyses.arms.table import check_arms
from analyses.export import Report
from analyses.probes import monitor_stage
from analyses.probes import stage as probing
from analyses.report.probe_findings import steering_warning
from analyses.run.results import Values
from analyses.sentences.branching import Branched
from analyses.sentences.scoring import Scored, score
from analyses.settings import sort_options
from analyses.shown import Monitor
from analyses.work import labelled, turns, views
from analyses.work.grading import stored_behavior
from analyses.work.opening import open_work
from interp.activations import Activations
from interp.arguments import checked
from interp.behaviors import Behavior, ForcedAnswer, Prompt, Scaffold, forced_answer_for
from interp.behaviors.labelled_rows import Table
from interp.behaviors.scaffolds import scaffold_by_grade
from interp.behaviors.transcripts import Transcripts, read_transcripts
from interp.engine.programs.forced import Question
from interp.engine.requests import Hook
from interp.errors import ForelensError
from interp.probing.probes import Probe
from interp.progress import Progress
from interp.text.calls import Tool
from interp.trace import Trace
from steering import Continuation, ForcedAnswers, Policy, Sentence, Vector, generate
from steering.live import Messages, as_prompt
from steering.scorers import ProbeScorer, Readable


@checked
class Study:
    """Starts a run, or resumes one if given only its folder."""

    def __init__(
        self,
        folder: str | Path,
        model: Any = None,
        behavior: str | Path | Behavior | None = None,
        *,
        progress: Progress | None = None,
        **settings: Any,
    ) -> None:
        check_arms(sort_options(settings)[0].get("arms", ()))
        self.work = open_work(folder, model, behavior, progress=progress, **settings)
        run = self.work.run
        self.settings, self.meaning = run.settings, run.meaning

    @property
    def all_prompts(self) -> dict[str, Prompt]:
        return self.work.run.all_prompts

    @property
    def model(self) -> Any:
        """The hooked model."""
        self.work.crew.shared = True
        return self.work.local_worker.model

    @checked
    def prompts(self, split: str) -> list[Prompt]:
        return self.work.run.prompts(split)

    @checked
    def traces(self, split: str) -> list[Trace]:
        """A split's responses, which are sampled if the run lacks them."""
        return self.work.traces(split)

    @checked
    def activations(
        self,
        split: str,
        layers: Iterable[int] | None = None,
        *,
        hook: str | None = None,
        pool: str = "last",
        ask: str | None = None,
    ) -> Activations:
        """A split's labelled activations at each sentence; by default at the study's hook.

        A pool that asks puts the study's question, unless `ask` gives another, or "" for none.
        """
        return labelled.activations(self.work, split, layers, hook, pool, ask)

    @checked
    def vector(self, layer: int) -> Vector:
        """The difference in means over the training responses' answer tokens."""
        return labelled.vector(self.work, layer)

    @checked
    def chosen_probe(self, kind: str | None = None) -> Probe:
        """The linear, mlp, detection or sae probe at the layer that did best on validation."""
        return probing.chosen_probe(self.work, kind)

    def calibrated_probe(self) -> Probe:
        """The chosen probe, rescaled on validation so that FPCG can aim it at a rate."""
        return probing.calibrated_probe(self.work, self.chosen_probe())

    def feature_vector(self) -> Vector:
        """The decoder direction of the top prediction feature, pointed toward the behaviour."""
        return probing.feature_vector(self.work)

    @checked
    def compare(
        self, *policies: Policy, split: str = "test", responses: int | None = None
    ) -> pd.DataFrame:
        """One row for each policy, on the same prompts, seeds and grader."""
        return arms.compare(self.work, policies, split, responses or self.settings.steer_responses)

    @checked
    def transfer(self, other: "Study") -> pd.DataFrame:
        """This study's prediction probe, scored on the test prompts of another behaviour."""
        return probing.transfer(self.work, other.work)

    @checked
    def turns(self, trace: Trace) -> list[Trace]:
        """Each of the assistant's turns in an imported transcript. The last is `trace` itself."""
        return turns.turns_of(self.work, trace)

    @checked
    def branch(
        self,
        trace: Trace,
        step: int,
        text: str = "",
        hooks: Sequence[Hook] = (),
        rollouts: int | None = None,
        *,
        replaced: Mapping[int, str] | None = None,
    ) -> Branched:
        """Rollouts after a response's first `step` sentences and then `text`, under `hooks`.

        `replaced={3: " No."}` rewrites the third of those sentences, and `{3: ""}` leaves it out.
        """
        change = Continuation(trace, step, text, tuple(hooks), replaced or {})
        return self.branches([change], rollouts)[0]

    @checked
    def branches(
        self, changes: Iterable[Continuation], rollouts: int | None = None
    ) -> list[Branched]:
        """Many branches in one batch, which is several times as fast as one after another."""
        count = self.settings.rollouts if rollouts is None else rollouts
        return arms.branches(self.work, list(changes), count)

    def reader(self, calibrated: bool = False) -> Probe | ForcedAnswers:
        """What the study's FPCG chooses by: its probe, or forced answers."""
        if self.settings.probe == "forced":
            return ForcedAnswers()
        return self.calibrated_probe() if calibrated else self.chosen_probe()

    @checked
    def generate(
        self,
        prompt: str | Messages,
        policy: Policy | Readable | None = None,
        *,
        tools: Sequence[Tool] | None = None,
        seed: int | None = None,
    ) -> Iterator[Sentence]:
        """One response as it is written. A policy that reads nothing is watched by the probe."""
        asked = as_prompt(prompt, self.work.run.system, tools)
        policy, worker = self.reader() if policy is None else policy, self.work.local_worker
        scaffold, answer = self.wording(asked)
        return generate(
            worker.model,
            asked,
            policy,
            probe=self.work.undamaged(lambda: views.chosen_probe(self.work.run)),
            scaffold=scaffold,
            decoding=worker.chat.decoding,
            format=self.settings.format,
            answer=answer,
            seed=self.settings.seed if seed is None else seed,
        )

    @checked
    def score(
        self,
        transcripts: Transcripts,
        probe: Probe | str | Path | None = None,
        *,
        prompt_template: str | None = None,
    ) -> list[Scored]:
        """A probe's readings along transcripts from elsewhere; by default the study's probe."""
        run = self.work.run
        read = read_transcripts(transcripts, run.system, prompt_template)
        probe = Probe.load(Path(probe).expanduser()) if isinstance(probe, str | Path) else probe
        probe, worker = probe or self.chosen_probe(), self.work.local_worker
        ProbeScorer(probe).check(run.model.id)
        sampled = ((run.all_prompts[trace.prompt], trace) for trace in run.stored("traces"))

        def question(prompt: Prompt) -> Question | None:
            gradable = self._gradable(prompt)
            return worker.task(gradable).question if gradable else None

        known: dict[str, Any] = {"progress": self.work.progress}
        known |= {"scaffold": worker.behavior.scaffold, "sampled": sampled, "question": question}
        return score(read, probe, worker.engine, worker.chat, **known)

    def wording(self, prompt: Prompt) -> tuple[Scaffold | None, ForcedAnswer | None]:
        """The scaffold and the forced answer for a prompt, which need not be the run's."""
        behavior = self.work.grading.behavior
        if not (gradable := self._gradable(prompt)):
            return behavior.scaffold, None
        is_scaffolded = self.settings.format == "scaffold"
        scaffold = scaffold_by_grade(behavior, gradable) if is_scaffolded else behavior.scaffold
        return scaffold, forced_answer_for(
            stored_behavior(self.work.run.manifest.behavior), gradable
        )

    def _gradable(self, asked: Prompt) -> Prompt | None:
        """If each prompt has its own right answer, a new prompt's answer cannot be forced."""
        alike = (own for own in self.all_prompts.values() if own.text == asked.text)
        known = next((own for own in alike if own.messages == asked.messages), None)
        return known or (None if self.prompts("train")[0].fields else asked)

    def sample(self) -> None:
        """Responses, their activations, and the rollouts that label them."""
        labelled.sample(self.work)

    def grade(self) -> int:
        """Grade the stored answers again, sampling nothing. Returns how many grades changed."""
        changed = self.work.undamaged(self.work.grading.again)
        self.work.refresh_views()
        return changed

    def probe(self) -> Values:
        """The probe stage: scores by layer, the rivals, and the verdict."""
        return probing.probe(self.work)

    def features(self) -> Values:
        """The SAE stage: features by layer, held against the dense probes."""
        return probing.features(self.work)

    @checked
    def monitor(
        self, false_alarms: float = 0.05, on: Transcripts | None = None, **table: Any
    ) -> Monitor:
        """Sets the probe's alarm, and tries it on the test prompts, or else `on` other rows."""
        if on is not None:
            found = monitor_stage.monitor_on(self.work, false_alarms, on, Table.of(table))
        elif table:
            raise ForelensError(f"The option {min(table)!r} is for the rows of --on.")
        else:
            found = monitor_stage.monitor(self.work, false_alarms)
        return Monitor(self.chosen_probe(), {name: found[name] for name in ("monitor", "alarm")})

    def steer(self) -> Values:
        """The steering comparison. It warns first if the probe reads nothing, as hours follow."""
        work = self.work
        again = work.undamaged(lambda: work.run.has_results("steering"))
        if self.settings.probe in ("linear", "mlp") and not again:
            self.probe()
            if warning := steering_warning(work.undamaged(self.report).data):
                work.progress.note(warning)
        return arms.steer(work)

    @checked
    def cost_on(
        self,
        behavior: str | Path | Behavior,
        prompts: str | Path | None = None,
        count: int | None = None,
        max_tokens: int | None = None,
    ) -> pd.DataFrame:
        """How each arm, at the setting that `steer` chose, changes the rate of another behaviour.

        It takes `count` of that one's prompts. `count` and `max_tokens` default to this study's.
        """
        other = costs.other_behavior(self.work, behavior, prompts, count, max_tokens)
        self.steer()
        return pd.DataFrame(costs.cost_on(self.work, other))

    def run(self) -> Report:
        """Every stage."""
        with self.work.session():
            self.probe()
            self.features()
            if self.work.run.can_draw:
                self.steer()
        return self.report()

    def report(self) -> Report:
        """All that the run has found so far."""
        if self.work.grading.unproven:  # a Python grader is known only by its grades
            self.grade()
        return Report(self.work.run)
