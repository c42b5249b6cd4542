"""One response, sentence by sentence as it is written."""

from collections.abc import Iterator
from typing import Any

from interp.behaviors.types import Prompt, Scaffold
from interp.chat import Chat, Decoding
from interp.engine import Engine
from interp.model import model_id
from interp.probes import Probe
from interp.rollouts import Task
from steering.fpcg import FPCG, Sentence


def generate(
    model: Any,
    prompt: str | Prompt,
    policy: FPCG | Probe,
    *,
    scaffold: Scaffold | None = None,
    decoding: Decoding | None = None,
    format: str | None = None,
    seed: int = 0,
) -> Iterator[Sentence]:
    """The reading at the bare prompt, then each sentence. A probe alone only watches."""
    if isinstance(policy, Probe):
        policy = FPCG(policy, candidates=1)
    if isinstance(prompt, str):
        prompt = Prompt("", prompt)
    policy.check(model_id(model))
    chat = Chat(model, decoding, format, has_scaffold=scaffold is not None)
    task = Task(prompt.id, chat.start(prompt, scaffold), seed, policy.read_layers)
    engine = Engine(model, chat.decoding.temperature)
    events = engine.run([policy.respond(task, 0, live=True)], task.layers)
    return (event for event in events if isinstance(event, Sentence))
