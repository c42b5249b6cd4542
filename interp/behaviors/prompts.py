"""Prompts' ids, and what is added to a prompt after it is read."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from interp.errors import ForelensError
from interp.text.prompt import Prompt


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def with_system(
    prompts: Sequence[Prompt], chosen: str | None, default: str | None = None
) -> list[Prompt]:
    """Apply the user's system prompt (empty for none), or else the behaviour's own."""
    if chosen is not None and any(prompt.system for prompt in prompts):
        raise ForelensError("These prompts bring their own system prompts, so give no other.")
    system = default if chosen is None else chosen or None
    return [replace(prompt, system=prompt.system or system) for prompt in prompts]


def with_request(prompt: Prompt, request: str) -> Prompt:
    """Ask for the answer in a form that can be read, in place of a closing "Answer:"."""
    question = prompt.text.removesuffix("Answer:").rstrip()
    return replace(prompt, text=f"{question}\n\n{request}" if request else question)


def with_unique_ids(prompts: Iterable[Prompt]) -> tuple[Prompt, ...]:
    """Number the repeats of a prompt, so that their samples stay apart."""
    seen: Counter[str] = Counter()
    numbered = []
    for prompt in prompts:
        seen[prompt.id] += 1
        count = seen[prompt.id]
        numbered.append(prompt if count == 1 else replace(prompt, id=f"{prompt.id}-{count}"))
    return tuple(numbered)
