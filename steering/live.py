"""One response, sentence by sentence as it is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from interp.arguments import checked
from interp.behaviors import ForcedAnswer
from interp.engine import Engine, Params, SamplingParams
from interp.engine.programs.forced import Question
from interp.engine.programs.sampling import Task
from interp.engine.requests import Program
from interp.errors import ForelensError
from interp.model import load_model, model_id
from interp.probing.probes import Probe
from interp.setup import Setup
from interp.text.calls import Tool
from interp.text.chat import Chat, Decoding
from interp.text.prompt import Prompt, Scaffold
from interp.text.settling import settle_format
from interp.text.tools import read_tools
from interp.trace import Trace
from steering.policies import Policy, Unsteered
from steering.response import Sentence
from steering.scorers import ProbeScorer, Readable, Scorer, as_scorer

Messages = Sequence[Mapping[str, Any]]


@checked
def generate(
    model: Any,
    prompt: str | Messages | Prompt,
    policy: Policy | Readable,
    *,
    tools: Sequence[Tool] | None = None,
    probe: Readable | None = None,
    scaffold: Scaffold | None = None,
    decoding: Decoding | None = None,
    format: str | None = None,
    answer: ForcedAnswer | None = None,
    seed: int = 0,
) -> Iterator[Sentence]:
    """The reading at the bare prompt, then each sentence.

    A probe in place of a policy only watches, and so does `probe`, beside a policy that has none.
    What is left out is as in the study that made the probe. `answer` words the forced answers.
    """
    if not isinstance(policy, Policy):
        policy, probe = Unsteered(), as_scorer(policy)
    model, scorer = (
        load_model(model),
        policy.scorer or (None if probe is None else as_scorer(probe)),
    )
    policy.check(identity := model_id(model))
    if scorer:
        scorer.check(identity)
    setup = scorer.probe.setup if isinstance(scorer, ProbeScorer) else None
    prompt = as_prompt(prompt, setup.system if setup else None, tools)
    if scaffold and not format and setup and setup.format != "scaffold":
        setup = None
    if setup and setup.format and format in (None, setup.format):
        format, scaffold = setup.format, scaffold or setup.scaffold
        decoding = decoding or setup.decoding
        arguments = {**setup.decoding.template_args, **decoding.template_args}
    else:
        decoding = decoding or Decoding()
        settled = settle_format(model, [prompt], decoding, format, has_scaffold=bool(scaffold))
        format, arguments = settled.format, settled.template_args
    chat = Chat(model, replace(decoding, template_args=arguments), format)
    answer = answer or (setup.answer if setup else None)
    task = live_task(chat, policy.reword(prompt), scorer, scaffold, answer, seed)
    return sentences_of(Engine(model), task, policy, scorer)


def live_task(
    chat: Chat,
    prompt: Prompt,
    scorer: Scorer | None,
    scaffold: Scaffold | None,
    answer: ForcedAnswer | None,
    seed: int,
) -> Task:
    cursor, taps = chat.start(prompt, scaffold), scorer.taps if scorer else ()
    return Task(prompt.id, cursor, seed, taps, None, Question.of(chat, cursor, answer), chat)


def live_request(
    task: Task, policy: Policy, scorer: Scorer | None, number: int = 0
) -> tuple[Program[Trace], Params]:
    """What an engine is given for one response. It emits each `Sentence`."""
    assert task.chat
    params = Params(SamplingParams.of(task.chat.decoding), task.taps, policy.hooks)
    return policy.respond(task, number, live=True, watcher=scorer), params


def sentences_of(
    engine: Engine, task: Task, policy: Policy, scorer: Scorer | None
) -> Iterator[Sentence]:
    program, params = live_request(task, policy, scorer)
    events = engine.run([program], params.taps, sampling=params.sampling, hooks=params.hooks)
    return (event for event in events if isinstance(event, Sentence))


def setup_of(probe: Probe) -> Setup:
    if probe.setup is None:
        raise ForelensError(
            f"This probe does not say how to prompt its model, {probe.site.model}. Use its run "
            "folder instead, or steer that run again to write a probe that does."
        )
    return probe.setup


@checked
def model_of(probe: Probe, device: str | None = None, **options: Any) -> Any:
    """The model that a study's probe was fitted on. `options` are those of `load_model`."""
    setup = setup_of(probe)
    if setup.local:  # the hub must not be asked for a folder's name
        raise ForelensError(
            f"This probe's model, {setup.model!r}, is a local one whose path probes do not store. "
            "Give it with --model, or load it with load_model."
        )
    return load_model(setup.model, device, revision=setup.revision, **options)


def as_prompt(
    prompt: str | Messages | Prompt, system: str | None, tools: Sequence[Tool] | None = None
) -> Prompt:
    """With no id, so that a seed alone decides the draws. `system` serves where it has none."""
    if isinstance(prompt, Prompt):
        return prompt if tools is None else replace(prompt, tools=read_tools(tools))
    if isinstance(prompt, str):
        return Prompt("", prompt, system, tools=read_tools(tools))
    given = Prompt.from_messages(prompt, tools=tools)
    return replace(given, id="", system=given.system or system)
