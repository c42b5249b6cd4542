"""Simpler ways to get a behaviour, which a method of steering should beat."""

from dataclasses import dataclass, replace
from typing import Any

from interp.engine.programs.sampling import Task, trace_of
from interp.engine.requests import Branch, Draw, Program, Trunk
from interp.probing.probes import Probe
from interp.site import ModelId, Tap
from interp.text.cursor import Cursor
from interp.text.prompt import Prompt
from interp.trace import Trace
from steering.policies import Policy, rescored, sign_of
from steering.readers import ForcedAnswers, Gauge, Reader, check_reader, filled, taps_of


@dataclass(frozen=True)
class Instruction(Policy):
    """Asks for the behaviour, or against it, at the end of the user's message."""

    text: str
    direction: str = "toward"

    def describe(self) -> dict[str, Any]:
        named = {"method": "instruction", "direction": self.direction, "setting": ""}
        return named | {"text": self.text}

    def reword(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=f"{prompt.text}\n\n{self.text}")

    def respond(self, task: Task, response: int) -> Program[list[Trace]]:
        return (yield from rescored(task, (yield from super().respond(task, response))))


@dataclass(frozen=True)
class BestOfN(Policy):
    """N whole responses, read where FPCG would make its last choice."""

    probe: Reader
    direction: str = "toward"
    count: int = 10

    def describe(self) -> dict[str, Any]:
        sign_of(self.direction)
        named = {"method": "best-of-n", "direction": self.direction, "setting": f"N={self.count}"}
        return named | {"probe": self.probe.digest}

    @property
    def taps(self) -> tuple[Tap, ...]:
        return taps_of(self.probe)

    def tokens(self, unsteered: float) -> float:
        return unsteered * self.count

    def check(self, model: ModelId) -> None:
        check_reader(self.probe, model)

    def respond(self, task: Task, response: int) -> Program[list[Trace]]:
        cursor, trunk, gauge = task.cursor, Trunk.of_prompt(task.cursor), Gauge.of(self.probe, task)
        streams = [task.stream(response, number) for number in range(self.count)]
        asks = isinstance(self.probe, Probe) and self.probe.tap.asked
        draw = Draw(trunk, cursor, streams, read=gauge.reads_residuals, keep_tail=asks)
        [branches] = yield [draw]
        judged = branches
        if cursor.rules.scaffold or isinstance(self.probe, ForcedAnswers):
            judged = [_before_the_answer(cursor, branch) for branch in branches]
        before, scores = yield from gauge.score(trunk, cursor, judged)
        best = int((sign_of(self.direction) * filled(scores, before)).argmax())
        spent = sum(len(branch.tokens) for branch in branches)
        return [replace(trace_of(task, response, branches[best]), tokens_spent=spent)]


def _before_the_answer(start: Cursor, branch: Branch) -> Branch:
    reasoning = slice(branch.cursor.answer_start)
    cursor = start.after(branch.tokens[reasoning])
    residuals = branch.residuals[: len(cursor.ends) + 1]
    return Branch(cursor, cursor.tokens, branch.edited[reasoning], residuals=residuals)
