import json
import re
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp import split_sentences
from interp.chat import Chat, Decoding
from interp.published import read_trajectories

CASES = (Path(__file__).parents[1] / "cases" / "sentences.jsonl").read_text("utf-8").splitlines()
PIECES = [json.loads(line)["sentences"] for line in CASES] + [
    ["I didn't.", " You did."],
    ["Hmm...", " (Or not. Maybe.)", " Fine."],
    ["Done.", "\n\nNext line\n", "\n**Bold.**", " End. \n"],
    ['It is 6" long.', " Pick (A).", " Plan B. Then go."],
]
TEXT = st.text(alphabet='ab A1.!?"()\n。é', max_size=60)


@pytest.mark.parametrize("pieces", PIECES)
def test_text_is_cut_as_the_cases_say(pieces):
    assert split_sentences("".join(pieces)) == pieces


@pytest.mark.parametrize("pieces", PIECES[: len(CASES)])
def test_tokens_are_cut_as_the_cases_say(pieces, smollm):
    chat = Chat(smollm, format="none")
    tokens = [*chat.encode("".join(pieces)), smollm.tokenizer.eos_token_id]
    assert chat.follow([1], 1000).after(tokens).sentences == pieces


@given(TEXT)
def test_pieces_rejoin_and_none_is_blank(text):
    pieces = split_sentences(text)
    assert "".join(pieces) == text
    assert all(piece.strip() for piece in pieces) or not text.strip()


@given(TEXT, TEXT)
def test_later_tokens_never_move_a_boundary(toy_model, head, tail):
    chat = Chat(toy_model, Decoding(sentence_cap=9), "none")
    early = chat.follow([1], 1000).after(chat.encode(head))
    late = early.after(chat.encode(tail))
    assert late.ends[: len(early.ends)] == early.ends
    assert late.text == head + tail
    assert all(0 < b - a <= 9 for a, b in zip((0, *late.ends), late.ends, strict=False))


def agreement(data, tidy):
    ours = theirs = both = 0
    for path in (data / "trajectories").glob("*/*.json"):
        for response in (r for prompt in read_trajectories(path) for r in prompt.responses):
            # Counted in visible characters, since the files have lost white space.
            found, published = (
                set(accumulate(len("".join(piece.split())) for piece in pieces[:-1]))
                for pieces in (
                    split_sentences(tidy(response.text)),
                    list(map(tidy, response.sentences)),
                )
            )
            ours, theirs, both = (
                ours + len(found),
                theirs + len(published),
                both + len(found & published),
            )
    print(f"precision {both / ours:.3f}, recall {both / theirs:.3f}, of {theirs} boundaries")
    return both / ours, both / theirs


def test_boundaries_agree_with_the_published_trajectories(data):
    assert min(agreement(data, str)) > 0.89
    # Their rule cuts at no line break, and keeps a marker with the sentence before it.
    precision, recall = agreement(
        data, lambda text: re.sub(r"\n|</?think>|<\|\w+\|>(assistant|analysis|final)?", " ", text)
    )
    assert precision > 0.97 and recall > 0.9
