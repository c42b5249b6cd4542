"""Stopping the reasoning once its outcome can be read."""

from dataclasses import dataclass
from typing import Any

from scipy.special import expit

from interp.engine.programs.sampling import Task
from interp.engine.requests import Draw, Program, Trunk
from interp.errors import ForelensError
from interp.site import ModelId, Tap
from interp.text.formats import TIME_IS_UP
from interp.trace import Trace
from steering.policies import Policy
from steering.readers import Gauge, Reader, check_reader, name_of, taps_of


@dataclass(frozen=True, eq=False)
class EarlyExit(Policy):
    """Closes the reasoning, as a budget does, at the first sentence whose reading is this sure."""

    probe: Reader
    threshold: float = 0.95

    def __post_init__(self) -> None:
        if not 0.5 <= self.threshold <= 1:
            raise ForelensError(f"A threshold lies between 0.5 and 1, not at {self.threshold}.")

    def describe(self) -> dict[str, Any]:
        return {
            "method": "early-exit",
            "direction": None,
            "setting": f"{self.threshold:g} {name_of(self.probe)}",
            "probe": self.probe.digest,
            "threshold": float(self.threshold),
        }

    @property
    def taps(self) -> tuple[Tap, ...]:
        return taps_of(self.probe)

    def check(self, model: ModelId) -> None:
        check_reader(self.probe, model)

    def respond(self, task: Task, response: int) -> Program[list[Trace]]:
        cursor, format = task.cursor, task.cursor.rules.format
        if format.closes is None or task.chat is None:
            raise ForelensError("Early exit needs a model that marks the end of its reasoning.")
        trunk, gauge, logprob = Trunk.of_prompt(cursor), Gauge.of(self.probe, task), 0.0
        while not cursor.ended:
            watching = cursor.answer_start is None and not cursor.forced
            read = watching and gauge.reads_residuals
            draw = Draw(trunk, cursor, [task.stream(response)], one_sentence=watching, read=read)
            [[branch]] = yield [draw]
            if watching and branch.cursor.answer_start is None and not branch.cursor.ended:
                _, [score] = yield from gauge.score(trunk, cursor, [branch])
                gauge.follow(branch, score)
                if expit(abs(score)) >= self.threshold and not branch.cursor.forced:
                    branch.cursor.forced = tuple(task.chat.encode(TIME_IS_UP + format.forced_close))
            cursor, trunk, logprob = branch.cursor, trunk.extended(branch), logprob + branch.logprob
        known = {"logprob": logprob, "tokens_spent": len(cursor.tokens)}
        return [Trace.of(cursor, task.prompt, response, **known)]
