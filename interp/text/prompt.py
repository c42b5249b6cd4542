"""What a model is given: a prompt, and a scaffold if it has no reasoning of its own."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from interp.arguments import checked
from interp.errors import ForelensError
from interp.text.calls import Tool
from interp.text.messages import Turn, read_messages
from interp.text.tools import read_tools


@dataclass(frozen=True)
class Prompt:
    """A question or a conversation, with its system prompt and tools."""

    id: str  # a digest of the content, so it survives reordering the file
    text: str  # the user's last turn
    system: str | None = None
    group: str = ""  # near-duplicates share a group, and a group stays in one split
    fields: Mapping[str, str] = field(default_factory=dict)  # what the grader needs
    turns: tuple[Turn, ...] = ()  # the conversation before `text`
    steps: tuple[Turn, ...] = ()  # an agent's calls and their results since `text`
    tools: tuple[Tool, ...] = ()  # that the model is offered

    def __post_init__(self) -> None:
        for name in ("turns", "steps"):  # a stored prompt has them as JSON
            turns = (Turn(**x) if isinstance(x, Mapping) else x for x in getattr(self, name))
            object.__setattr__(self, name, tuple(turns))
        object.__setattr__(self, "tools", tuple(self.tools))

    @staticmethod
    def of(
        text: str,
        system: str | None = None,
        fields: Mapping[str, str] | None = None,
        turns: Sequence[Turn] = (),
        steps: Sequence[Turn] = (),
        tools: Sequence[Tool] = (),
    ) -> "Prompt":
        """Prompts share a group if they differ only in case, spacing or punctuation."""
        earlier = [part for turn in turns for part in (turn.role, turn.content)]
        if steps or tools or any(turn.calls for turn in turns):
            earlier += [json.dumps([[turn.record() for turn in (*turns, *steps)], tools])]
        identity = _digest(text, system or "", *earlier) if system or earlier else _digest(text)
        # An agent's steps are left out, so that all of one task stays in one split.
        said = "\n".join([*(turn.text for turn in turns), text])
        group = _digest(" ".join(re.findall(r"\w+", said.casefold())) or said)
        around = tuple(turns), tuple(steps), tuple(tools)
        return Prompt(identity, text, system or None, group, fields or {}, *around)

    @staticmethod
    def from_messages(
        messages: object, fields: Mapping[str, str] | None = None, tools: object = None
    ) -> "Prompt":
        """A list of `{"role": ..., "content": ...}` that ends with the user's turn or a tool's."""
        offered = read_tools(tools)
        return Prompt.from_turns(read_messages(messages, bool(offered)), fields, offered)

    @staticmethod
    def from_turns(
        turns: Sequence[Turn], fields: Mapping[str, str] | None, tools: Sequence[Tool]
    ) -> "Prompt":
        users = [place for place, turn in enumerate(turns) if turn.role == "user"]
        if not users or turns[-1].role not in ("user", "tool"):
            raise ForelensError(
                "A conversation must end with the user's turn, or with a tool's result after one."
            )
        if not (text := turns[users[-1]].content).strip():
            raise ForelensError("The user's last turn is empty.")
        system = turns[0].content if turns[0].role == "system" else None
        before, since = turns[system is not None : users[-1]], turns[users[-1] + 1 :]
        return Prompt.of(text, system, fields, before, since, tools)

    @property
    def conversation(self) -> list[Turn]:
        system = [Turn("system", self.system)] if self.system else []
        return [*system, *self.turns, Turn("user", self.text), *self.steps]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation, as a chat template takes it."""
        return [turn.message for turn in self.conversation]

    @property
    def is_an_agents(self) -> bool:
        return bool(self.tools or self.steps or any(turn.calls for turn in self.turns))

    @property
    def transcript(self) -> str:
        """All but the system prompt as one text, to show or compare. A plain prompt's is `text`."""
        if not self.turns and not self.steps:
            return self.text
        turns = (*self.turns, Turn("user", self.text), *self.steps)
        return "\n\n".join(f"{turn.role.capitalize()}: {turn.text}" for turn in turns)

    def record(self) -> dict[str, Any]:
        """What a run stores, and `Prompt(**record)` reads. A plain prompt has no `turns`."""
        record = asdict(self) | {
            name: [turn.record() for turn in getattr(self, name)] for name in ("turns", "steps")
        }
        return {k: own for k, own in record.items() if own or k not in ("turns", "steps", "tools")}


@checked
@dataclass(frozen=True)
class Scaffold:
    """Reasoning for a model that has none: opening, free sentences, lead-in, one of two words."""

    opening: str
    lead_in: str
    words: tuple[str, str]  # the word graded 1, then the word graded 0, with any leading space
    sentences: int = 3


def common_system(prompts: Iterable[Prompt]) -> str | None:
    """The system prompt, if all have the same."""
    systems = {prompt.system for prompt in prompts}
    return systems.pop() if len(systems) == 1 else None


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
