import json
import re
from itertools import accumulate, pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analyses.run.importers import read_source
from interp import split_sentences
from interp.text.calls import Call
from interp.text.chat import Chat, Decoding
from interp.text.sentences import NEWEST_RULE, SENTENCE_RULES

CASES = (Path(__file__).parents[2] / "cases" / "sentences.jsonl").read_text("utf-8").splitlines()
PIECES = [json.loads(line)["sentences"] for line in CASES] + [
    ["I didn't.", " You did."],
    ["Hmm...", " (Or not. Maybe.)", " Fine."],
    ["Done.", "\n\nNext line\n", "\n**Bold.**", " End. \n"],
    ['It is 6" long.', " Pick (A).", " Ask J. K. Rao."],
    ["It is option B.", " At 9 a.m. we go, i.e. soon."],
    ["So x = 5.", " Then y = 2x.", " Solve for n.", " Take 3/4."],
    ["We get 756 ways, and again 756.", " It is about 3.25.", " So r = 1.06.", " Done."],
    ["So 7 / 2 = 3.5 each, and x = 4.5 too."],
    ["Steps:\n", "1. Add x = 2.", "\n2. Stop."],
    ["So:\n", "\\[\nx = 1\n\\]\n", "Done."],
    ["यह सही है।", " आगे चलो॥", " ठीक"],
    ["هل هذا صحيح؟", " نعم.", " ٹھیک ہے۔", " اچھا"],
    ["Er sagte „Halt“ und ging.", " Sie rief: „Nein. Nie!“", " Dann: »Gut.«", " Ende."],
    ["Delete notes.txt now.", " Then a.tar.gz.", " Keep .env and ../x.py.", " Done."],
    ["See https://docs.python.org/3/x.html?a=1 first.", " It is in /srv/logs.", " Fine."],
    ["他笑了。", "“好。”", "她说。"],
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


@pytest.mark.parametrize(
    "pieces",
    [
        ["Open lease.pdf now.", " It is the lease.pdf.", " Fine."],
        ["Try https://a.example.org/b.c?d=e or www.example.org now.", " Fine."],
        ["Remove /tmp/new.log and `other.cfg` too.", " Then .env goes.", " Fine."],
        [
            "So:\n",
            Call("say", {"text": "No. " * 30}).text,
            "\nDone.",
        ],
        ["<tool_call>\n<function=say>\n<parameter=a>No. No.</parameter></function></tool_call>"],
    ],
)
def test_no_sentence_ends_in_a_name_or_a_call_even_a_character_at_a_time(pieces, toy_model):
    chat = Chat(toy_model, format="none")
    tokens = [*chat.encode("".join(pieces)), toy_model.tokenizer.eos_token_id]
    assert chat.follow(chat.encode("Is lease.pdf big?"), 400).after(tokens).sentences == pieces


def test_a_run_that_began_with_an_earlier_rule_keeps_its_ends(toy_model):
    chat = Chat(toy_model, Decoding(sentence_rule=2), "none")
    assert chat.follow([1], 99).after(chat.encode("See /tmp/new.log")).sentences == [
        "See /tmp/new."
    ]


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
    for (start, end), sentence in zip(pairwise((0, *late.ends)), late.sentences, strict=True):
        assert 0 < end - start <= 9 or "." in late.text[: late.text.index(sentence) + len(sentence)]


def agreement(data, tidy):
    ours = theirs = both = 0
    for path in (data / "trajectories").glob("*/*.json"):
        for response in read_source(path, behavior="refusal").traces:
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


def test_most_ends_in_mathematics_are_found(data):
    """After a digit or lone letter; Thought Anchors' cuts after a list's numbers are no ends."""
    found = dict.fromkeys(SENTENCE_RULES, 0)
    wanted = inside_a_number = decimals = 0
    for response in read_source(data / "thought-anchors").traces:
        text, theirs = response.text, set(accumulate(map(len, response.sentences[:-1])))
        theirs = {
            end
            for end in theirs
            if re.search(r"(\d|\b[A-Za-z])\.\Z", text[end - 3 : end])
            and text[end] == " "
            and not re.search(r"\n\s*\d+\.\Z", text[end - 12 : end])
        }
        for rule in SENTENCE_RULES:
            ours = set(accumulate(map(len, split_sentences(text, rule))))
            found[rule] += len(ours & theirs)
        points = {point.end() for point in re.finditer(r"\d\.(?=\d)", text)}
        wanted, decimals = wanted + len(theirs), decimals + len(points)
        inside_a_number += len(points & ours)
    print(f"found {found} of {wanted}; cut {inside_a_number} of {decimals} decimal numbers")
    assert found[NEWEST_RULE] > 0.65 * wanted and inside_a_number < 0.01 * decimals


def test_the_first_rule_cuts_a_stored_run_as_it_was_cut(data):
    """The stored sentences are the tokens here: each must end where it did, and no sooner."""
    parts = (data / "runs" / "smollm3-myopia" / "traces").glob("*.jsonl")
    for line in (line for part in parts for line in part.read_bytes().splitlines()):
        trace = json.loads(line)
        lengths = [b - a for a, b in pairwise([0, *trace["ends"]])]
        for sentence, tokens in zip(trace["sentences"][:-1], lengths, strict=False):
            if tokens < 64 and "</think>" not in sentence:
                assert SENTENCE_RULES[1].ends(sentence, 0, sentence[-1])
    assert split_sentences("So x = 5. Then go.", rule=1) == ["So x = 5. Then go."]


def test_boundaries_agree_with_thought_anchors(data):
    found, wanted = dict.fromkeys(SENTENCE_RULES, 0), 0
    for response in read_source(data / "thought-anchors").traces:

        def ends(pieces, text=response.text):
            return {len(text[:end].rstrip()) for end in accumulate(map(len, pieces))}

        theirs = ends(response.sentences[: response.reasoning_sentences - 1])
        wanted += len(theirs)
        for rule in SENTENCE_RULES:
            found[rule] += len(theirs & ends(split_sentences(response.text, rule)))
    print(f"found {found} of {wanted}")
    assert found[NEWEST_RULE] > 0.93 * wanted
