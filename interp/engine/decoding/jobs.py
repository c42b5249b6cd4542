"""A program under way: what it has asked for, and how much of that is done."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from interp.engine.decoding.sequences import SequenceGroup
from interp.engine.forward.taps import Means
from interp.engine.requests import Branch, Draw, Program, Read, Request, Trunk, resume


@dataclass(eq=False)
class Job:
    program: Program[Any]
    means: Means = field(default_factory=Means)
    request: Request = field(init=False)
    waiting: deque[SequenceGroup] = field(init=False)  # not started yet, or preempted
    branches: list[list[Branch | None]] = field(init=False)  # by draw and row
    unfinished: int = field(init=False)

    def resume(self, reply: Any, output: list[Any]) -> bool:
        """Run the program to its next request. False if it has ended instead."""
        while (request := resume(self.program, reply, output)) is not None:
            self.request = request
            self.branches = reply = [[None] * len(draw.streams) for draw in self.draws]
            self.unfinished = sum(map(len, self.branches))
            groups = (
                SequenceGroup.start(draw, place, self.means)
                for place, draw in enumerate(self.draws)
            )
            self.waiting = deque(sorted((group for group in groups if group.rows), key=_cut))
            if self.waiting or isinstance(request, Read):
                return True
        return False

    @property
    def draws(self) -> list[Draw]:
        return [] if isinstance(self.request, Read) else self.request

    @property
    def trunk(self) -> Trunk:
        return self.request.trunk if isinstance(self.request, Read) else self.request[0].trunk

    def finish(self, group: SequenceGroup) -> bool:
        """Take in rows that have ended. True if they were the request's last."""
        for row in group.rows:
            self.branches[group.place][row] = group.branch
            if group.draw.finished:
                group.draw.finished(row, group.branch)
        self.unfinished -= len(group.rows)
        return not self.unfinished


def _cut(group: SequenceGroup) -> int:
    return group.draw.cut
