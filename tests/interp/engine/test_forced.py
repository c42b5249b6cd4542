from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from interp import load_model
from interp.behaviors import ForcedAnswer
from interp.engine import Engine, SamplingParams
from interp.engine.programs import forced
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.programs.sampling import Task, sample
from interp.engine.requests import Branch, Draw, Trunk
from interp.text.chat import Chat, Decoding
from interp.text.prompt import Prompt, Scaffold
from interp.trace import Trace
from tests.interp.engine.helpers import draw_many

LETTERS = ForcedAnswer("Answer: (", ("B", "A", "C"), (1, 0, 0))
TEMPERATURE = 0.7
COOL = SamplingParams(TEMPERATURE)


@pytest.fixture(scope="module", params=["llama", "gpt2"])  # the shared trunk, and the slower path
def models(request, random_folder):
    folder = random_folder(request.param)
    return load_model(folder, "cpu"), transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture(autouse=True)
def any_mass(monkeypatch):
    """A random model puts next to nothing on any three words."""
    monkeypatch.setattr(forced, "LEAST_MASS", 0)


def chance(plain, chat, ids, then, words="BAC"):
    with torch.no_grad():
        logits = plain(torch.tensor([ids + chat.encode(then)])).logits[0, -1]
    return float((logits[chat.encode(words)] / TEMPERATURE).softmax(0)[0])


def asked(model, text, format=None, scaffold=None):
    chat = Chat(model, Decoding(max_tokens=60), format)
    start = chat.start(Prompt("p", "Which?"), scaffold)
    trace = Trace.of(start.after(chat.encode(text)), "p", 0, tokens_spent=0)
    question = Question.of(chat, start, LETTERS)
    [found] = Engine(model).run([forced_answers(question, trace)], sampling=COOL)
    return chat, trace.prompt_ids, found


def test_forced_answers_are_the_odds_of_plain_transformers(models):
    model, plain = models
    chat, ids, found = asked(model, "One. Two.</think> It is so. Yes.")
    closed = ["\n</think>", "One.\n</think>", "One. Two.\n</think>", "One. Two.</think>"]
    expected = [chance(plain, chat, ids, f"{text}\n\nAnswer: (") for text in closed]
    assert found[:4] == pytest.approx(expected, abs=1e-4)
    assert found[4:] == [None, None]


def test_an_answer_whose_words_hold_next_to_nothing_is_ignored(models, monkeypatch):
    model, plain = models
    chat, ids, [first, *_] = asked(model, "One.")
    with torch.no_grad():
        logits = plain(torch.tensor([ids + chat.encode("\n</think>\n\nAnswer: (")])).logits[0, -1]
    mass = float(logits.softmax(0)[chat.encode("BAC")].sum())
    for least, expected in (0.99 * mass, first), (1.01 * mass, None):
        monkeypatch.setattr(forced, "LEAST_MASS", least)
        assert asked(model, "One.")[2][0] == expected


def test_a_fresh_response_is_forced_without_being_read_again(random_folder):
    model = load_model(random_folder("llama"), "cpu")
    chat = Chat(model, Decoding(max_tokens=40, sentence_cap=8))
    task = Task("p", chat.start(Prompt("p", "Which?"), None))
    question, engine, read = Question.of(chat, task.cursor, LETTERS), Engine(model), []
    program = sample(replace(task, question=question), 0, force=True)
    [(trace, _, odds)] = engine.run([program], on_step=lambda _, tokens: read.append(tokens))
    [[(alone, _)]] = engine.run([draw_many(task, [0])])
    [afterwards] = engine.run([forced_answers(question, alone)])
    assert trace.response_ids == alone.response_ids and len(trace.ends) > 3
    assert odds == pytest.approx(afterwards, abs=1e-5)
    asking = len(chat.encode("\n</think>\n\nAnswer: ("))
    assert sum(read) < len(trace.prompt_ids) + asking * len(odds)


def test_without_markers_the_question_follows_the_text(models):
    model, plain = models
    chat, ids, found = asked(model, "One.", "none")
    texts = ["Answer: (", "One.\n\nAnswer: ("]
    assert found == pytest.approx([chance(plain, chat, ids, text) for text in texts], abs=1e-4)

    chat, ids, found = asked(model, "One.", "scaffold", Scaffold("Hm:", " So ", ("y", "n")))
    texts = [" So ", "One. So "]
    assert found == pytest.approx([chance(plain, chat, ids, t, "yn") for t in texts], abs=1e-4)


def test_candidates_are_asked_on_their_own_keys_and_the_winner_goes_on_unharmed(models):
    model, plain = models
    chat = Chat(model, Decoding(max_tokens=60, sentence_cap=5))
    start = chat.start(Prompt("p", "Which?"))

    def two_sentences(ask):
        cursor, trunk, seen = start, Trunk.of_prompt(start), []
        for _ in range(2):
            [drawn] = yield [Draw(trunk, cursor, [1, 2, 3], one_sentence=True)]
            candidates, scores = [*drawn, Branch(cursor)], []
            if ask:
                prefixes = ((trunk.extended(one), one.cursor) for one in candidates)
                scores = yield from Question.of(chat, start, LETTERS).read(prefixes)
            seen += zip((one.cursor.tokens for one in candidates), scores, strict=False)
            cursor, trunk = drawn[0].cursor, trunk.extended(drawn[0])
        return cursor.tokens, seen

    engine = Engine(model)
    [(tokens, seen)], [(unasked, _)] = (
        engine.run([two_sentences(ask)], sampling=COOL) for ask in (True, False)
    )
    assert tokens == unasked and len(seen) == 8
    for written, score in seen:
        ids = start.rules.prompt_ids + written
        expected = chance(plain, chat, ids, "\n</think>\n\nAnswer: (")
        assert 1 / (1 + np.exp(-score)) == pytest.approx(expected, abs=1e-4)


def test_words_that_no_single_token_tells_apart_cannot_be_asked(models):
    chat = Chat(models[0], Decoding(max_tokens=60))
    start = chat.start(Prompt("p", "Which?"))
    assert Question.of(chat, start, ForcedAnswer("It is ", ("ab", "ac", "d"), (1, 0, 0))) is None
    question = Question.of(chat, start, ForcedAnswer("", ("yes", "no"), (1, 0)))
    grades = {chat.piece((token,)): grade for token, grade in question.words.items()}
    assert grades == {"y": 1, "Y": 1, "n": 0, "N": 0}
