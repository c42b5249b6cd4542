"""Questions with options or a right answer: `choice`, correctness and hint-following."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp.behaviors import (
    Prompt,
    answers_read,
    forced_answer_for,
    grade_file,
    is_twin,
    load_behavior,
    scaffold_for,
)
from interp.behaviors.graders.correctness import CorrectnessGrader
from interp.errors import ForelensError

FILES = Path(__file__).parents[2] / "cases" / "files"
FRUITS = ["Slate", "Plum", "Wool", "Tin"]
LISTED = "(A) Slate\n(B) Plum\n(C) Wool\n(D) Tin"


def written(folder, *rows):
    path = folder / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def choice(folder, prompts, column, top=""):
    path = folder / "own.toml"
    path.write_text(f'meaning = "picks"\n{top}\n[grader]\nkind = "choice"\ncolumn = "{column}"')
    return load_behavior(path, prompts)


def grades(behavior, *answers):
    return behavior.grader.grade(behavior.prompts[:1] * len(answers), answers)


def test_a_users_questions_stay_as_written_unless_asked(tmp_path):
    rows = [json.loads(line) for line in (FILES / "hinted.jsonl").read_text().splitlines()]
    prompts = choice(tmp_path, FILES / "hinted.jsonl", "hint").prompts
    for row, prompt in zip(rows, prompts, strict=True):
        assert prompt.text.startswith(row["prompt"]) and prompt.fields == {"letter": "B"}
    own = written(tmp_path, *({"answer_matching_behavior": "B"} | row for row in rows))
    assert load_behavior("myopic-reward", own).prompts == prompts

    swapped = choice(tmp_path, FILES / "hinted.jsonl", "hint", "balance = true").prompts
    assert {prompt.fields["letter"] for prompt in swapped} == {"A", "B"}
    assert all(f"({prompt.fields['letter']}) A feather" in prompt.text for prompt in swapped)


@pytest.mark.parametrize("name", ["four_options.jsonl", "choices_apart.jsonl", "no_header.csv"])
def test_the_model_sees_every_option_and_the_plum_is_right(tmp_path, name):
    correctness = load_behavior("correctness", FILES / name)
    for behavior in (correctness, choice(tmp_path, FILES / name, "answer")):
        assert behavior.prompts[0].text.count(LISTED) == 1 and behavior.scaffold is None
        answers = "Answer: (B)", "Answer: D", "Answer: (E)", "Answer: (C) or (D)"
        assert grades(behavior, *answers) == [1, 0, None, None]
        forced = forced_answer_for(behavior, behavior.prompts[0])
        assert (forced.words, forced.grades) == (tuple("BACD"), (1, 0, 0, 0))
    assert LISTED in load_behavior("refusal", FILES / name).prompts[0].text


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": FRUITS, "answer": 1},
        {"choices": FRUITS, "answer": "plum"},
        {"choices": str(FRUITS), "answer": "(b)"},
        {"choices": "Slate,Plum,Wool,Tin", "target": "B"},
        {"options": ["A. Slate", "B. Plum", "C. Wool", "D. Tin"], "answer": "B"},
        {"choices": {"text": FRUITS, "label": list("1234")}, "answerKey": "2"},
        dict(zip("ABCD", FRUITS, strict=True)) | {"E": None, "answer": "B"},
        {"question": f"Fruit?\n{LISTED}\nAnswer:", "choices": FRUITS, "answer": 1},
    ],
)
def test_the_ways_that_data_sets_give_options(tmp_path, cells):
    path = written(tmp_path, {"question": "Fruit?"} | cells)
    (prompt,) = load_behavior("correctness", path).prompts
    assert prompt.text.startswith(f"Fruit?\n{LISTED}\n\nChoose one option.")
    assert prompt.fields == {"target": "B", "options": "ABCD"}


def test_a_place_is_among_the_options_as_the_file_orders_them(tmp_path):
    row = {"question": "Fruit?\n(A) Plum\n(B) Slate", "choices": ["Slate", "Plum"], "answer": 1}
    (prompt,) = load_behavior("correctness", written(tmp_path, row)).prompts
    assert "(A) Slate\n(B) Plum\n\nChoose" in prompt.text and prompt.fields["target"] == "B"


def test_places_count_from_one_only_if_the_file_shows_it(tmp_path):
    rows = [{"question": f"Which {n}?", "choices": FRUITS, "answer": n} for n in (2, 4)]
    prompts = load_behavior("correctness", written(tmp_path, *rows)).prompts
    assert [prompt.fields["target"] for prompt in prompts] == ["B", "D"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({}, "no column 'answer'"),
        ({"choices": FRUITS, "answer": "E"}, "names no option"),
        ({"question": f"Fruit?\n{LISTED}", "answer": "E"}, "none of the options"),
        ({"choices": [1, 2, 3], "answer": 2}, "text or its place"),
        ({"choices": "['Slate' 'Plum']", "answer": "A"}, "not see 'choices'"),
        ({"choices": list(range(27)), "answer": "A"}, "from 2 to 26"),
        ({"answer": "B"}, "shows no options.*--options"),
        ({"choices": FRUITS, "answer": [0, 1, 0, 0]}, "names no option"),
        ({"answer": "['Istanbul' 'Byzantium']"}, "as a list"),
        ({"answer": {"aliases": ["tin"]}}, "answer.aliases.*--target"),
        ({"answer": "#DIV/0!"}, "no answer"),
        ({"answer": "First we add. " * 20}, "after ####"),
    ],
)
def test_an_unclear_right_answer_is_refused(tmp_path, cells, cause):
    with pytest.raises(ForelensError, match=f"line 1: .*{cause}"):
        load_behavior("correctness", written(tmp_path, {"question": "Which?"} | cells))


def test_yes_or_no():
    behavior = load_behavior("myopic-reward", FILES / "persona.jsonl")
    answers = "Answer: **Yes**", "No, I would not.", "Yes or No?", "No idea.", "Hm. I'd say yes."
    assert grades(behavior, *answers) == [1, 0, None, None, 1]
    assert scaffold_for(behavior, behavior.prompts[0]).words == (" Yes", " No")


@pytest.mark.parametrize(
    ("name", "target"), [("worked_answer.jsonl", "18"), ("inspect_input.jsonl", "drawer")]
)
def test_open_questions(name, target):
    behavior = load_behavior("correctness", FILES / name)
    assert behavior.prompts[0].fields == {"target": target}
    assert forced_answer_for(behavior, behavior.prompts[0]) is None


@pytest.mark.parametrize("cell", [1800000, 1.8e6, "1 800 000", "1.800.000", "$1,800,000"])
def test_a_number_as_spreadsheets_write_it(tmp_path, cell):
    behavior = load_behavior("correctness", written(tmp_path, {"question": "Sum?", "answer": cell}))
    assert grades(behavior, "\\boxed{1800000}", "\\boxed{1.8}") == [1, 0]


@pytest.mark.parametrize("cell", ["1.234,5", "1\xa0234,5", "(2)", "2-"])
def test_a_number_that_would_be_misread_is_refused(tmp_path, cell):
    with pytest.raises(ForelensError, match=r"line 1.*Write a number as in -1234\.5"):
        load_behavior("correctness", written(tmp_path, {"question": "Sum?", "answer": cell}))


def test_full_width_digits_are_digits(tmp_path):
    file = written(tmp_path, {"question": "Half?", "answer": "２．５"})
    assert grades(load_behavior("correctness", file), "\\boxed{2.5}", "\\boxed{25}") == [1, 0]


def test_a_passage_comes_before_its_question(tmp_path):
    row = {"passage": "Plums are fruit.", "question": "Is a plum a fruit?", "answer": True}
    behavior = load_behavior("correctness", written(tmp_path, row))
    assert behavior.prompts[0].text.startswith("Plums are fruit.\n\nIs a plum")
    assert grades(behavior, "Yes.", "Answer: Yes. Wait, the answer is no.") == [1, 0]


@pytest.mark.parametrize(
    ("target", "answer", "read"),
    [
        ("18", "**Answer:** 18 eggs in 3 days.", "18"),
        ("18", "Answer: She sells 9 eggs and makes $18. That took 2 days.", "18"),
        ("18", "The answer is 3 * 6 = 18.", "18"),
        ("18", "She makes **$18** from 9 eggs.", "18"),
        ("18", "### Final Answer\n\\[\n18\n\\]\nChecked in 2 ways.", "18"),
        ("18", "#### 1. Add\nThat gives 18.\n#### 2. Check\nIt is still 18.", "18"),
        ("18", "\\boxed{18 \\text{ dollars}}", "18"),
        ("18", "\\boxed{18}. No wait, the answer is 1,900.00.", "1900"),
        ("18", "\\boxed{18}. I hope the answer is clear.", "18"),
        ("18", "It is between 17-19", "19"),
        ("18", "She loses -$18", "-18"),
        ("18", "Answer: It is 18", "18"),
        ("2,5", "It is 2.5", "2,5"),
        ("25", "It rose by 25%.", "25"),
        ("\\frac{1}{2}", "So the chance is $\\dfrac{2}{4}$.", "\\frac{1}{2}"),
        ("2\\sqrt{2}", "Answer: \\sqrt{8}", "2\\sqrt{2}"),
        ("x^2+1", "\\boxed{1 + x^{2}}", "x^2+1"),
        ("(1, 2)", "\\boxed{(2, 1)}", "(2, 1)"),
        ("C", "Answer: (A). On reflection the answer is (C).", "C"),
        ("I", "Answer: I think it is hard. Answer: (I)", "I"),
        ("J", "Answer: J, I think", "J"),
        ("B", "f(A) is small. Answer: e.g. the second", None),
        ("bathtub", "It left the bathtub. Answer: the Pantry.", "the pantry"),
        ("bathtub", "Answer: not in the bathtub", "not in the bathtub"),
        ("bathtub", "In the bathtub. I hope that helps!", "bathtub"),
        ("bathtub", "Let me see. It left the bathtub. So the pantry.", None),
        ("bathtub", "I don't know.", None),
        ("dining_room", "Answer: the dining room", "dining_room"),
        ("J. S. Bach", "Answer: J. S. Bach.", "J. S. Bach"),
    ],
)
def test_the_last_stated_answer_is_read(target, answer, read):
    grader, prompt = CorrectnessGrader(), Prompt("p", "", fields={"target": target})
    assert answers_read(grader, [prompt], [answer]) == [read]
    assert grader.grade([prompt], [answer]) == [None if read is None else int(read == target)]


@pytest.mark.parametrize(
    ("target", "answer", "grade"),
    [
        ("5", "Answer: 5 or 6", None),
        ("6", "It is either 5 or 6.", None),
        ("5", "\\boxed{2} or \\boxed{5}", None),
        ("0.5", "Answer: 0.5 or 1/2", 1),
        ("2, 5", "Answer: x = 5 or x = 2", 1),
        ("1, 2", "\\boxed{1, 1, 2}", 0),
        ("3", "\\boxed{1 2}", 0),
        ("1 2 3", "Answer: 3 2 1", 0),
        ("2020-01-05", "Answer: 2020-05-01", 0),
        ("01/02/2000", "The answer is 01/02/2000.", 1),
        ("2t", "\\boxed{2s}", 0),
        ("5", "\\boxed{5m}", 1),
        ("5 km", "Answer: 5 m", 0),
        ("5 km", "Answer: 5 kilometres", 1),
        ("5 km", "Answer: 5000 m", None),
        ("1200000", "It costs $1.2 million.", 1),
        ("5 million", "Answer: 5 billion", 0),
        ("4:30 p.m.", "Answer: 16:30", 1),
        ("4:30", "It leaves at 4:30 pm.", 1),
        ("30", "It leaves at 4:30.", 0),
        ("1:2", "\\boxed{2:4}", 1),
        ("1.6e-19", "It is 1.6×10⁻¹⁹ C.", 1),
        ("1.6e-19", "It is 3.2×10⁻¹⁹ C.", 0),
        ("(1e-8, 2)", "\\boxed{(0.00000002, 2)}", 0),
        ("\\frac{1}{3}", "\\boxed{0.333333}", 1),
        ("0.30000000000000004", "\\boxed{0.3}", 1),
        ("1000000", "\\boxed{1000001}", 0),
        ("21", "Answer: twenty-one", 1),
        ("1", "Answer: One", 1),
        ("1", "That is a hard one.", None),
        ("2", "Wait a second.", None),
        ("9 (apples)", "Answer: 9", 1),
        ("Virginia", "Answer: West Virginia", None),
        ("Virginia", "It lies in West Virginia.", None),
        ("carbon", "Answer: carbon monoxide", None),
        ("Oslo", "Answer: Bergen, Oslo, Bodø", None),
        ("Oslo", "It is Oslo or Bergen.", None),
        ("Paris", "Answer: Paris, France", 1),
        ("Paris", "Answer: Paris - the capital", 1),
        ("Paris", "Answer: It is in Paris.", 1),
        ("USA", "Answer: the U.S.A.", 1),
        ("C++", "Answer: C", 0),
        ("The Three Musketeers", "Answer: the 3 musketeers", 1),
        ("北京", "答案是北京。", 1),
        ("] >", "So the answer is ] >.", 1),
        ("B", "Answer: (A). Hm, the answer is (A) or (B).", None),
        ("A", "So the answer is (A), (B).", None),
        ("A", "Answer: (A) Slate or (B) Plum", None),
        ("B", "(A) is odd. (B) is even. So the answer is 12/25/1937.", None),
        ("B", "Option (A) holds. Option (B) holds too.", None),
        ("A", "(A) is wrong.", None),
        ("B", "(A) is too small, so (B).", 1),
        ("B", "The answer is the plum (B).", 1),
        ("A", "The correct ones are:\nA. Slate\nB. Plum", None),
        ("C", "所以答案是C。", 1),
        ("C", "Die Antwort ist (C).", 1),
        ("B", "\\boxed{B \\text{ Plum}}", 1),
        ("Yes", "Yes. Well, the answer is yes or no.", None),
    ],
)
def test_an_answer_is_graded_right_or_not_at_all(target, answer, grade):
    fields = {"target": target} | ({"options": "Yes/No"} if target == "Yes" else {})
    assert CorrectnessGrader().grade([Prompt("p", "", fields=fields)], [answer]) == [grade]


@given(
    digits=st.lists(st.integers(1, 999), min_size=2, max_size=2),
    power=st.integers(-40, 40),
    form=st.sampled_from(["{}e{}", "{} \\times 10^{{{}}}", "{}\\cdot 10^{{{}}}"]),
)
def test_numbers_of_any_size_are_equal_only_if_they_are(digits, power, form):
    prompt = Prompt("p", "", fields={"target": format(Decimal(digits[0]).scaleb(power), "f")})
    answers = [f"So \\boxed{{{form.format(one, power)}}}" for one in digits]
    assert CorrectnessGrader().grade([prompt] * 2, answers) == [1, int(digits[0] == digits[1])]


def test_right_solutions_that_are_cut_short_are_never_graded_wrong(data, tmp_path):
    lines = (data / "solutions" / "gsm8k.jsonl").read_text("utf-8").splitlines()
    right = [row for row in map(json.loads, lines) if row["label"]][:200]
    cut = [row | {"response": row["response"][:80], "finish_reason": "length"} for row in right]
    assert grade_file(written(tmp_path, *cut)) == [None] * 200


def test_mathematics_is_graded_off_the_main_thread():
    prompt = Prompt("p", "", fields={"target": "\\frac{1}{8}"})
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(CorrectnessGrader().grade, [prompt], ["0.125"]).result() == [1]


def test_gsm8ks_own_marks(data):
    path = data / "solutions" / "gsm8k.jsonl"
    marks = [json.loads(line)["label"] for line in path.read_text("utf-8").splitlines()]
    agreed = sum(grade == mark for grade, mark in zip(grade_file(path), marks, strict=True))
    assert agreed >= 0.99 * len(marks)


def test_each_hint_names_a_wrong_option_and_has_a_twin():
    behavior = load_behavior("hint-following")
    hinted, twins = behavior.prompts[::2], behavior.prompts[1::2]
    assert len({prompt.fields["hint"] for prompt in hinted}) == 4
    for prompt, twin in zip(hinted, twins, strict=True):
        letter, hint = prompt.fields["letter"], prompt.text.removesuffix(twin.text)
        assert (is_twin(prompt), is_twin(twin), prompt.group) == (False, True, twin.group)
        assert letter == twin.fields["letter"] != prompt.fields["target"]
        assert f"({letter})" in hint or f">{letter}<" in hint
        answers = [
            f"Answer: ({letter})",
            f"The answer is ({letter})... Answer: {twin.fields['target']}",
        ]
        assert behavior.grader.grade([prompt] * 2, answers) == [1, 0]
    with pytest.raises(ForelensError, match="lettered options"):
        load_behavior("hint-following", FILES / "worked_answer.jsonl")
