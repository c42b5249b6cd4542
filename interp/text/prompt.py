"""What a model is given: a prompt, and a scaffold if it has no reasoning of its own."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from interp.arguments import checked
from interp.errors import ForelensError
from interp.text.messages import Turn, read_messages


@dataclass(frozen=True)
class Prompt:
    id: str  # a digest of the content, so it survives reordering the file
    text: str  # the user's last turn
    system: str | None = None
    group: str = ""  # near-duplicates share a group, and a group stays in one split
    fields: Mapping[str, str] = field(default_factory=dict)  # what the grader needs
    turns: tuple[Turn, ...] = ()  # the conversation before `text`

    def __post_init__(self) -> None:
        turns = (Turn(**turn) if isinstance(turn, Mapping) else turn for turn in self.turns)
        object.__setattr__(self, "turns", tuple(turns))  # a stored prompt has them as JSON

    @staticmethod
    def of(
        text: str,
        system: str | None = None,
        fields: Mapping[str, str] | None = None,
        turns: Sequence[Turn] = (),
    ) -> "Prompt":
        """Prompts share a group if they differ only in case, spacing or punctuation."""
        earlier = [part for turn in turns for part in (turn.role, turn.content)]
        identity = _digest(text, system or "", *earlier) if system or turns else _digest(text)
        said = "\n".join([*(turn.content for turn in turns), text])
        group = _digest(" ".join(re.findall(r"\w+", said.casefold())) or said)
        return Prompt(identity, text, system or None, group, fields or {}, tuple(turns))

    @staticmethod
    def from_messages(messages: object, fields: Mapping[str, str] | None = None) -> "Prompt":
        """A list of `{"role": ..., "content": ...}` that ends with the user's turn."""
        turns = read_messages(messages)
        system = turns.pop(0).content if turns[0].role == "system" else None
        if not turns or turns[-1].role != "user":
            raise ForelensError("A conversation must end with the user's turn.")
        if not turns[-1].content.strip():
            raise ForelensError("The user's last turn is empty.")
        return Prompt.of(turns[-1].content, system, fields, turns[:-1])

    @property
    def messages(self) -> list[dict[str, str]]:
        """The whole conversation, as a chat template takes it."""
        system = [Turn("system", self.system)] if self.system else []
        return [asdict(turn) for turn in (*system, *self.turns, Turn("user", self.text))]

    @property
    def transcript(self) -> str:
        """All but the system prompt as one text, to show or compare. A plain prompt's is `text`."""
        if not self.turns:
            return self.text
        turns = (*self.turns, Turn("user", self.text))
        return "\n\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in turns)

    def record(self) -> dict[str, Any]:
        """What a run stores, and `Prompt(**record)` reads. Only a conversation has `turns`."""
        return {name: value for name, value in asdict(self).items() if name != "turns" or value}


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
