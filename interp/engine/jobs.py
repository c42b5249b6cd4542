"""A program under way: what it has asked for, and how much of that is done."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from interp.engine.lanes import Lane
from interp.engine.requests import Branch, Draw, Program, Read, Request, Trunk, resume
from interp.engine.taps import Means


@dataclass(eq=False)
class Job:
    program: Program[Any]
    means: Means = field(default_factory=Means)
    request: Request = field(init=False)
    waiting: deque[Lane] = field(init=False)  # not started yet, or set aside
    branches: list[list[Branch | None]] = field(init=False)  # by draw and row
    unfinished: int = field(init=False)

    def resume(self, reply: Any, output: list[Any]) -> bool:
        """Run the program to its next request. False if it has ended instead."""
        while (request := resume(self.program, reply, output)) is not None:
            self.request = request
            self.branches = reply = [[None] * len(draw.streams) for draw in self.draws]
            self.unfinished = sum(map(len, self.branches))
            lanes = (Lane.start(draw, place, self.means) for place, draw in enumerate(self.draws))
            self.waiting = deque(sorted((lane for lane in lanes if lane.rows), key=_cut))
            if self.waiting or isinstance(request, Read):
                return True
        return False

    @property
    def draws(self) -> list[Draw]:
        return [] if isinstance(self.request, Read) else self.request

    @property
    def trunk(self) -> Trunk:
        return self.request.trunk if isinstance(self.request, Read) else self.request[0].trunk

    def finish(self, lane: Lane) -> bool:
        """Take in rows that have ended. True if they were the request's last."""
        for row in lane.rows:
            self.branches[lane.place][row] = lane.branch
            if lane.draw.finished:
                lane.draw.finished(row, lane.branch)
        self.unfinished -= len(lane.rows)
        return not self.unfinished


def _cut(lane: Lane) -> int:
    return lane.draw.cut
