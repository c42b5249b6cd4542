"""A program under way: what it has asked for, and how much of that is done."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from interp.engine.forward import ReadProgress
from interp.engine.requests import Branch, Program, Read, Request
from interp.engine.storage import Slot


@dataclass(eq=False)
class Job:
    program: Program[Any]
    request: Request
    slot: Slot | None = None
    loaded: bool = False
    waiting: deque[tuple[int, range]] = field(default_factory=deque)  # a draw, and rows of it
    branches: list[list[Branch | None]] = field(default_factory=list)
    unfinished: int = 0
    progress: ReadProgress | None = None

    def begin(self, request: Request) -> None:
        self.request, self.loaded, self.progress = request, False, None
        draws = [] if isinstance(request, Read) else request
        self.waiting = deque((place, range(len(draw.streams))) for place, draw in enumerate(draws))
        self.branches = [[None] * len(draw.streams) for draw in draws]
        self.unfinished = sum(map(len, self.branches))

    @property
    def reach(self) -> int:
        """The longest that this program's trunk can become."""
        if isinstance(self.request, Read):
            return len(self.request.trunk.tokens)
        draw = self.request[0]
        rules = draw.cursor.rules
        return len(rules.prompt_ids) + rules.limit if draw.one_sentence else len(draw.trunk.tokens)
