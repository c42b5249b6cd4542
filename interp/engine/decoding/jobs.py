"""A request under way, and the jobs that it waits for: one for each trunk that it asked about."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from interp.engine.attention.kv_cache import CachedPrefix
from interp.engine.decoding.read_progress import ReadProgress
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.decoding.sequences import SequenceGroup
from interp.engine.forward.wiring import Wiring
from interp.engine.requests import Draw, Emit, Program, Read, Trunk
from interp.errors import ForelensError


class Event(NamedTuple):
    """What a request has emitted. Its last event has what it returned, or else its error."""

    request: int
    value: Any = None
    finished: bool = False
    error: Exception | None = None


@dataclass(eq=False)
class Request:
    id: int
    program: Program[Any]
    sampling: SamplingParams
    wiring: Wiring
    events: list[Event]  # the engine's
    replies: list[Any] = field(default_factory=lambda: [None])
    unanswered: int = 0  # rows and reads
    alone: bool = False  # it was in a step that failed, and has to show that it can run
    error: Exception | None = None
    _asked_for_one: bool = True

    def is_ready(self) -> bool:
        return not self.unanswered or self.error is not None

    def resume(self) -> list["Job"]:
        """Run the program until it waits for the model. No jobs means that it has ended."""
        try:
            while not self.error:
                asked = self.program.send(self.replies[0] if self._asked_for_one else self.replies)
                self._asked_for_one, self.replies = not isinstance(asked, list), [None]
                if isinstance(asked, Emit):
                    self.events.append(Event(self.id, asked.value))
                elif jobs := self._jobs([asked] if self._asked_for_one else asked):  # type: ignore[arg-type, list-item]
                    return jobs
        except StopIteration as stop:
            self.events.append(Event(self.id, stop.value, finished=True))
            return []
        except Exception as error:
            self.error = error
        self.events.append(Event(self.id, finished=True, error=self.error))
        return []

    def _jobs(self, asked: Sequence[Draw | Read]) -> list["Job"]:
        self.replies, jobs = [None] * len(asked), []
        by_trunk: dict[Trunk, list[SequenceGroup]] = defaultdict(list)
        for place, one in enumerate(asked):
            if isinstance(one, Read):
                jobs.append(Job(self, one.trunk, read=one, place=place))
            elif isinstance(one, Draw):
                if one.trunk.tokens[: one.cut] != one.cursor.rules.prompt_ids + one.cursor.tokens:
                    raise ForelensError("A draw's trunk must begin with its cursor's tokens.")
                self.replies[place] = [None] * len(one.streams)
                if one.streams:
                    group = SequenceGroup.start(one, place, self.sampling, self.wiring.means)
                    by_trunk[one.trunk].append(group)
            else:
                raise ForelensError(f"A program yields draws and reads, not {type(one).__name__}.")
        for trunk, groups in by_trunk.items():
            jobs.append(Job(self, trunk, deque(sorted(groups, key=lambda group: group.draw.cut))))
        self.unanswered = sum(job.unanswered for job in jobs)
        return jobs


@dataclass(eq=False)
class Job:
    """One read, or all the draws on one trunk."""

    request: Request
    trunk: Trunk
    waiting: deque[SequenceGroup] = field(default_factory=deque)  # not started yet, or preempted
    read: Read | None = None
    place: int = 0  # of the read among what was asked
    running: list[SequenceGroup] = field(default_factory=list)
    loaded: CachedPrefix | None = None  # its trunk, in the paged cache
    progress: ReadProgress | None = None

    def __post_init__(self) -> None:
        self.draws = [group.draw for group in self.waiting]
        self.unanswered = bool(self.read) + sum(len(group.rows) for group in self.waiting)

    def answer(self, reading: Any) -> None:
        self.request.replies[self.place] = reading
        self._count(1)

    def take(self, group: SequenceGroup) -> None:
        """Take in rows that have had a step."""
        request, report = self.request, group.draw.report
        if report and (group.done or (group.branch.cursor.at_sentence_end and not group.complete)):
            try:
                values = [report(row, group.branch) for row in group.rows]
                request.events += (Event(request.id, one) for one in values if one is not None)
            except Exception as error:
                request.error = error
        if group.done:
            for row in group.rows:
                request.replies[group.place][row] = group.branch
            self._count(len(group.rows))

    def _count(self, answered: int) -> None:
        self.unanswered -= answered
        self.request.unanswered -= answered
