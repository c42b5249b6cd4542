"""What the tests of the engine share."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import Probe, Prompt, Trace
from interp.engine import Engine
from interp.engine.programs.sampling import Task, TraceResiduals, read_residuals, resample
from interp.engine.requests import Draw, Trunk
from interp.model import model_id
from interp.site import Tap
from interp.text.chat import Chat, Decoding
from steering import FPCG

TEXTS = ["Hi", "A much longer prompt, of some thirty tokens", "A much longer one?", "Why not"]


def tasks_for(model, layers=(), max_tokens=36, texts=TEXTS, cap=11):
    chat = Chat(model, Decoding(max_tokens=max_tokens, sentence_cap=cap))
    return [
        Task(text, chat.start(Prompt(text, text)), 0, tuple(map(Tap, layers))) for text in texts
    ]


def random_probe(model, layer):
    width = model.cfg.d_model
    weight = torch.randn(width, generator=torch.Generator().manual_seed(0)) / width
    weights = {"mean": torch.zeros(width), "scale": torch.ones(width), "bias": torch.tensor(0.0)}
    return Probe(model_id(model).site(layer), "prediction", "linear", weights | {"weight": weight})


def draw_many(task, responses, edit=None, read=False):
    """Responses as the rows of one draw, each with its residuals if they are read."""
    streams = [task.stream(number) for number in responses]
    branches = yield Draw(Trunk.of_prompt(task.cursor, edit), task.cursor, streams, read=read)
    found = []
    for number, one in zip(responses, branches, strict=True):
        known = {"logprob": one.logprob, "odds": one.odds, "tokens_spent": len(one.tokens)}
        trace = Trace.of(one.cursor, task.prompt, number, **known)
        total = one.answer_sum if trace.answer_positions else None
        found.append((trace, TraceResiduals.of(one.residuals, total) if read else None))
    return found


def sampled(engine, tasks, count=2, **options):
    results = engine.run(draw_many(task, range(count), **options) for task in tasks)
    return {(t.prompt, t.response): t.response_ids for found in results for t, _ in found}


def check_against_transformers(model, name, seen, max_tokens, layers):
    plain = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    tasks = tasks_for(model, layers, max_tokens, cap=max_tokens // 4)
    probe = random_probe(model, layers[0])
    engine = Engine(model, rows=7)  # fewer than the work, so rows are refilled
    engine.limits.chunk = 19
    programs = [draw_many(task, range(2), read=True) for task in tasks]
    programs += [FPCG(probe, candidates=3).respond(task, 0) for task in tasks[:2]]
    found = engine.run(programs, layers)
    results = [one for own in found for one in (own if isinstance(own, list) else [own])]
    first = next(one[0] for one in results if isinstance(one, tuple) and len(one[0].ends) > 2)
    task = next(task for task in tasks if task.prompt == first.prompt)
    list(engine.run([resample(task, first, {0: [0], 2: [0, 1]})]))
    [read_again] = engine.run([read_residuals(first)], layers, residuals_only=True)

    @torch.no_grad()
    def truth(tokens):
        out = plain(torch.tensor([tokens]), output_hidden_states=True)
        return out.logits[0], torch.stack([out.hidden_states[n + 1][0] for n in layers], dim=1)

    assert len(seen) > 5 * max_tokens
    for longest in sorted(seen, key=len, reverse=True):
        if longest in seen:
            logits, _ = truth(list(longest))
            for end in range(1, len(longest) + 1):
                if longest[:end] in seen:
                    torch.testing.assert_close(
                        seen.pop(longest[:end]), logits[end - 1], atol=1e-3, rtol=0
                    )
    for one in [*results, (first, read_again)]:
        trace, residuals = one if isinstance(one, tuple) else (one, None)
        logits, hidden = truth(trace.prompt_ids + trace.response_ids)
        chosen = logits[len(trace.prompt_ids) - 1 : -1].log_softmax(-1)[
            range(trace.sampled), trace.response_ids
        ]
        assert trace.logprob == pytest.approx(float(chosen.sum()), abs=2e-3)
        if residuals:
            torch.testing.assert_close(
                residuals.ends, hidden[trace.positions], atol=1e-3, rtol=1e-5
            )
            total = hidden[list(trace.answer_positions)].sum(0)
            torch.testing.assert_close(residuals.answer_sum, total, atol=1e-2, rtol=1e-4)
        else:
            readings = probe(hidden[trace.positions[1:], 0]).tolist()
            assert [choice["reading"] for choice in trace.choices] == pytest.approx(
                readings, abs=1e-4
            )
