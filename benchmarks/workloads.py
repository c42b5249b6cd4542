"""Text to work on, and FPCG both on the engine and as transformers' users would write it."""

import copy
import random

import torch
from transformers import StoppingCriteria

from interp import Probe, Prompt, load_behavior
from interp.engine.programs.sampling import Task
from interp.engine.requests import Draw, Trunk
from interp.model import model_id
from interp.site import Tap
from interp.stats.streams import stream
from interp.text.chat import Chat, Decoding
from steering import FPCG

PLAIN_SAMPLING = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0}


def natural_tokens(model, length, seed):
    texts = [prompt.text for prompt in load_behavior("sycophancy", "starter").prompts]
    random.Random(seed).shuffle(texts)
    ids = model.tokenizer.encode(" ".join(texts), add_special_tokens=False)
    return (ids * (length // len(ids) + 1))[:length]


def endless_chat(model, **decoding):
    """No token ends a response, so that every side samples the same number of them."""
    chat = Chat(model, Decoding(**decoding), "none")
    chat.end_tokens = frozenset()
    return chat


class _SentenceEnds(StoppingCriteria):
    """The engine's own boundary rule, so that both sides cut at the same places."""

    def __init__(self, cursor, rows):
        self.sentences = len(cursor.ends)
        self.cursors = [cursor.fork() for _ in range(rows)]

    def __call__(self, ids, _scores, **_):
        for cursor, token in zip(self.cursors, ids[:, -1].tolist(), strict=True):
            if len(cursor.ends) == self.sentences:
                cursor.push(token)
        return torch.tensor(
            [len(cursor.ends) > self.sentences for cursor in self.cursors], device=ids.device
        )


class Steering:
    """FPCG to `length` tokens. Sentences differ between the sides, so time is per kept token."""

    def __init__(self, model, prompts, candidates=10, length=48):
        self.candidates, self.layer = candidates, model.cfg.n_layers * 3 // 4
        chat = endless_chat(model, max_tokens=length, sentence_cap=32)
        starter = load_behavior("sycophancy", "starter", scaffolded=True).prompts[:prompts]
        self.tasks = [
            Task(p.id, chat.start(Prompt(p.id, p.text)), 0, (Tap(self.layer),)) for p in starter
        ]
        width = model.cfg.d_model
        weights = {
            "mean": torch.zeros(width),
            "scale": torch.ones(width),
            "bias": torch.tensor(0.0),
        }
        weights["weight"] = torch.randn(width, generator=torch.Generator().manual_seed(0)) / width
        self.probe = Probe(model_id(model).site(self.layer), "prediction", "linear", weights)
        self.tokens = prompts * length

    def on_engine(self, engine):
        policy = FPCG(self.probe, candidates=self.candidates)
        programs = (policy.respond(task, 0) for task in self.tasks)
        assert (
            sum(len(found.response_ids) for found in engine.run(programs, (self.layer,)))
            == self.tokens
        )

    def as_the_paper_describes(self, plain):
        """For each sentence: K candidates from the response's cache, then a pass to score them."""
        for task in self.tasks:
            cursor, prompt = task.cursor, task.cursor.rules.prompt_ids
            cache = plain(
                torch.tensor([prompt[:-1]], device=plain.device), logits_to_keep=1
            ).past_key_values
            while not cursor.ended:
                ids = torch.tensor([prompt + cursor.tokens] * self.candidates, device=plain.device)
                cache.batch_repeat_interleave(self.candidates)
                stop = _SentenceEnds(cursor, self.candidates)
                out = plain.generate(
                    ids,
                    attention_mask=torch.ones_like(ids),
                    past_key_values=copy.deepcopy(cache),
                    max_new_tokens=64,
                    stopping_criteria=[stop],
                    eos_token_id=None,
                    pad_token_id=0,
                    **PLAIN_SAMPLING,
                )
                scored = plain(
                    out[:, ids.shape[1] - 1 :],
                    past_key_values=cache,
                    output_hidden_states=True,
                    logits_to_keep=1,
                )
                lengths = [len(own.tokens) - len(cursor.tokens) for own in stop.cursors]
                best = int(
                    self.probe.logits(
                        scored.hidden_states[self.layer + 1][range(self.candidates), lengths]
                    ).argmax()
                )
                cursor = stop.cursors[best]
                cache.batch_select_indices(torch.tensor([best], device=plain.device))
                cache.crop(len(prompt) + len(cursor.tokens) - 1 - cache.get_seq_length())


def decoding(model, rows, trunk_length, steps):
    """Rows that share a trunk and no other work: each is a draw of its own."""
    ids = natural_tokens(model, trunk_length, seed=0)
    chat, trunk = endless_chat(model), Trunk(ids)

    def program():
        yield [Draw(trunk, chat.follow(ids, steps), [stream(row)]) for row in range(rows)]

    return program()
