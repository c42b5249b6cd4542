"""A prompt as a reader wants it: who said what, without the chat template's tokens."""

import json
import re

from interp.text.prompt import Prompt

_TURN = re.compile(
    r"<\|im_start\|>(\w+)\n?"  # Qwen, SmolLM
    r"|<\|start\|>(\w+)(?:<\|message\|>)?"  # gpt-oss
    r"|<\|start_header_id\|>(\w+)<\|end_header_id\|>"  # Llama
    r"|<start_of_turn>(\w+)"  # Gemma
    r"|<｜(User|Assistant)｜>"  # DeepSeek
)
_BETWEEN_TURNS = re.compile(
    r"<\|(?:im_end|end|eot_id|begin_of_text)\|>|<end_of_turn>|<bos>|<｜(?:begin|end)▁of▁sentence｜>"
)
_ROLES = {"developer": "system", "model": "assistant"}


def messages_of(prompt: Prompt, imported: bool) -> list[dict[str, str]]:
    """Only an imported prompt can hold its template. In any other, such tokens are the user's."""
    marks = list(_TURN.finditer(prompt.text))
    roles = [_ROLES.get(role := mark[mark.lastindex or 0].lower(), role) for mark in marks]
    has_turns = prompt.turns or prompt.is_an_agents
    if not imported or has_turns or "user" not in roles or roles[-1] != "assistant":
        return _as_text(prompt)
    starts, ends = [0, *(mark.end() for mark in marks)], [*(mark.start() for mark in marks), None]
    messages = [
        {"role": role, "content": _BETWEEN_TURNS.sub("", prompt.text[start:end]).strip()}
        for role, start, end in zip(["system", *roles], starts, ends, strict=True)
    ]
    if re.fullmatch(r"<[^<>\s]*>", messages[-1]["content"]):  # it only opens the reasoning
        messages.pop()
    return [message for message in messages if message["content"]]


def _as_text(prompt: Prompt) -> list[dict[str, str]]:
    tools = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in prompt.tools)
    turns = [{"role": turn.role, "content": turn.text} for turn in prompt.conversation]
    return [{"role": "tools", "content": tools}] * bool(tools) + turns
