"""Which jobs a run lacks. A dry run counts the very same ones."""

from collections.abc import Iterator, Sequence

from analyses.run.contents import Drawn
from analyses.run.layers import cached_taps
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.settings import Settings
from analyses.work.jobs import Force, Job, ReadSentences, Resample, Sample, Steer
from interp.behaviors import Behavior, Prompt, forced_answer_for
from interp.behaviors.scaffolds import first_grade
from interp.errors import ForelensError
from interp.site import Tap, check_layers
from interp.store.activation_store import ActivationStore
from interp.store.digests import digest
from interp.trace import Trace
from steering.policies import Policy


def prompts_of(run: Run) -> list[Prompt]:
    return [prompt for split in SPLITS for prompt in run.prompts(split)]


def responses(run: Run, behavior: Behavior, splits: Sequence[str]) -> Iterator[Job]:
    if run.imported:
        return
    have = {(trace.prompt, trace.response) for trace in run.stored("traces")}
    taps = tuple(cached_taps(run.settings, run.model.layers))
    more = sum(run.rounds)
    for split in SPLITS if run.settings.positives else splits:  # all count toward them
        for prompt in (*run.prompts(split), *run.twins(split)):
            numbers = range(run.settings.responses_in(split) + more)
            if missing := [number for number in numbers if (prompt.id, number) not in have]:
                force = run.settings.forces(split) and can_force(run.settings, behavior, prompt)
                yield from (Sample(prompt, number, force, taps=taps) for number in missing)


def rollouts(run: Run, traces: Sequence[Trace], cuts: dict[str, list[int]]) -> Iterator[Job]:
    """`cuts` has the steps to resample, by the trace's key."""
    have, numbers = run.rollouts(cuts), range(run.settings.rollouts)
    for key, trace in {trace.key: trace for trace in traces if trace.key in cuts}.items():
        lacking = {
            step: missing
            for step in cuts[key]
            if (missing := [n for n in numbers if n not in have.get((key, step), ())])
        }
        if lacking:
            yield Resample(run.all_prompts[trace.prompt], trace, lacking)


def forced_answers(run: Run, behavior: Behavior, traces: Sequence[Trace]) -> Iterator[Job]:
    have = run.samples.forced()
    for trace in traces:
        if trace.key not in have and can_force(
            run.settings, behavior, run.all_prompts[trace.prompt]
        ):
            yield Force(run.all_prompts[trace.prompt], trace)


def can_force(settings: Settings, behavior: Behavior, prompt: Prompt) -> bool:
    """Whether a word can tell the behaviour's grade."""
    scaffolded = settings.format == "scaffold"
    return bool(behavior.grader_spec and (scaffolded or forced_answer_for(behavior, prompt)))


def readings(
    run: Run,
    kind: type[ReadSentences],
    store: ActivationStore,
    traces: Sequence[Trace],
    taps: Sequence[Tap],
) -> Iterator[Job]:
    check_layers((tap.layer for tap in taps), run.model.layers)
    distinct, held = {trace.key: trace for trace in traces}, {tap: store.held(tap) for tap in taps}
    lacking = tuple(tap for tap in held if distinct.keys() - held[tap].keys())
    for key, trace in distinct.items():
        if any(key not in held[tap] for tap in lacking):
            yield kind(run.all_prompts[trace.prompt], trace, taps=lacking)


def arm_of(run: Run, policy: Policy) -> str:
    """What its responses are stored under. Forced answers are read in the grader's words."""
    if (imported := run.manifest.imported) and imported.templated:
        raise ForelensError("Published traces keep no conversation to write new responses to.")
    if not run.can_draw:
        raise ForelensError("This imported run has no grader for new responses. Give --behavior.")
    policy.check(run.model.id)
    grader = policy.scorer and policy.scorer.forces_answers and run.grader
    return digest([policy.key, grader]) if grader else policy.key


def steered(
    run: Run,
    behavior: Behavior,
    drawn: Drawn,
    policy: Policy,
    arm: str,
    prompts: Sequence[Prompt],
    count: int,
    split: str | None = None,
) -> Iterator[Steer]:
    scaffolded = (
        run.settings.format == "scaffold" and policy.scorer and policy.scorer.forces_answers
    )
    for prompt in prompts:
        for number, found in enumerate(drawn.to(prompt, arm, count)):
            if found is None:
                grade = first_grade(behavior, prompt) if scaffolded else 1
                yield Steer(prompt, number, policy, arm, split, grade)
