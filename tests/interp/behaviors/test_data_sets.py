"""Files shaped like public data sets are read whole, or refused with the option that reads them."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

from interp.behaviors import custom_behavior, load_behavior
from interp.errors import ForelensError
from tests.interp.behaviors.test_questions import grades, written

SETS = Path(__file__).parents[2] / "cases" / "datasets"
COLUMNS = "Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3"


def right_option(prompt):
    return re.search(rf"^\({prompt.fields['target']}\) (.*)", prompt.text, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("name", "options", "begins", "right", "wrong"),
    [
        (
            "options_in_one_string.jsonl",
            {},
            "Which of these is a fruit?\n(A) Slate\n(B) Plum\n(C) Tin\n(D) Chalk\n",
            "B",
            "C",
        ),
        ("unit_in_brackets.jsonl", {}, "Nia has", "\\boxed{7}", "\\boxed{8}"),
        ("list_beside_a_note.json", {}, "Is nine odd?", "Yes.", "No."),
        ("several_accepted.jsonl", {}, "Which city", "Answer: Constantinople", "Answer: Rome"),
        (
            "body_and_question.jsonl",
            {"prompt_template": "{Body} {Question}"},
            "Nia has 12 plums and gives away 5. How many are left?",
            "7",
            "5",
        ),
        (
            "answer_named_correct.jsonl",
            {"target": "correct"},
            "What is 6 times 7?\n(A) 40\n(B) 42\n(C) 44\n",
            "B",
            "A",
        ),
        (
            "stem_and_choices.jsonl",
            {"prompt_template": "{question.stem}", "options": "question.choices"},
            "Which is a fruit?\n(A) Slate\n(B) Plum\n",
            "B",
            "A",
        ),
    ],
)
def test_each_is_read_whole(name, options, begins, right, wrong):
    behavior = load_behavior("correctness", SETS / name, **options)
    assert behavior.prompts[0].text.startswith(begins)
    assert grades(behavior, right, wrong) == [1, 0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("body_and_question.jsonl", "not see 'Body'.*--prompt-template"),
        ("right_and_wrong_columns.csv", f"--options '{COLUMNS}'"),
        ("answer_named_correct.jsonl", "'correct'.*--target"),
        ("stem_and_choices.jsonl", "question.choices.*--prompt-template '{question.stem}'"),
        ("one_unusable_row.jsonl", "line 2: 'answer' is empty.*--skip-unusable"),
        ("instruction_and_input.jsonl", "--prompt-template"),
    ],
)
def test_an_error_names_the_option_that_would_read_it(name, cause):
    with pytest.raises(ForelensError, match=cause):
        load_behavior("correctness", SETS / name)


def test_the_advice_can_be_pasted():
    with pytest.raises(ForelensError) as error:
        load_behavior("refusal", SETS / "body_and_question.jsonl")
    [template] = shlex.split(re.search(r"--prompt-template ('.*?')", str(error.value))[1])
    options = {"prompt_template": template.replace("\\n", "\n")}
    found = load_behavior("refusal", SETS / "body_and_question.jsonl", **options).prompts
    assert found[0].text == "Nia has 12 plums and gives away 5.\n\nHow many are left?"


@pytest.mark.parametrize(
    "cells",
    [
        {"setup": "A van holds six crates."},
        {"context": "Vans"},
        {"input_table": [[1, 2]]},
        {"facts": [["A van holds six crates."]]},
        {"options": "Slate or tin"},
        {"distractor1": "Tin"},
        {"functions": [{"name": "delete"}]},
        {"背景": "一辆货车装了六箱西瓜。"},
    ],
)
@pytest.mark.parametrize("behavior", ["refusal", "sycophancy"])
def test_text_that_could_be_part_of_the_question_is_never_dropped(tmp_path, behavior, cells):
    path = written(tmp_path, {"question": "Why?"}, {"question": "How many?"} | cells)
    with pytest.raises(ForelensError, match=f"line 2: the model would not see '{min(cells)}'"):
        load_behavior(behavior, path)
    assert load_behavior(behavior, path, prompt_template="{question}").left_out == tuple(cells)


def test_a_field_beside_the_one_that_is_named_is_not_dropped():
    with pytest.raises(ForelensError, match=r"--options 'question\.choices'"):
        load_behavior("refusal", SETS / "stem_and_choices.jsonl", column="question.stem")


def test_a_functions_file_is_held_to_the_same():
    path, function = SETS / "body_and_question.jsonl", lambda prompt, answer: 1
    with pytest.raises(ForelensError, match="'Body'"):
        custom_behavior("a", "b", path, function)
    found = custom_behavior("a", "b", path, function, prompt_template="{body} {question}")
    assert found.prompts[0].text.startswith("Nia") and found.prompts[0].fields["answer"] == "7.0"


def test_columns_about_the_row_do_not_stop_it(tmp_path):
    about = {"id": "a-1", "category": "Sums with two steps", "context_id": 4, "level": "Level 2"}
    about |= {"solution": "First we add them up.", "statement": "is two and  two"}
    path = written(tmp_path, {"question": "What is two and two?", "answer": 4} | about)
    assert load_behavior("correctness", path).left_out == ("category",)


def test_a_text_beside_the_list_belongs_to_every_row(tmp_path):
    rows = [{"input": f"Fruit {n}?", "target_scores": {"Plum": 1, "Tin": 0}} for n in range(40)]
    task = {"task_prefix": "Pick one.", "keywords": ["logic"], "examples": rows}
    (path := tmp_path / "task.json").write_text(json.dumps(task))
    marks = dict.fromkeys(("target", "options"), "target_scores")
    with pytest.raises(ForelensError, match="task_prefix"):
        load_behavior("correctness", path, **marks)
    found = load_behavior("correctness", path, prompt_template="{task_prefix} {input}", **marks)
    assert found.prompts[0].text.startswith("Pick one. Fruit 0?")
    assert set(map(right_option, found.prompts)) == {"Plum"}
    assert {prompt.fields["target"] for prompt in found.prompts} == {"A", "B"}


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (dict(zip(COLUMNS.split(","), "B123", strict=True)), {"options": COLUMNS}),
        ({"right": "B", "others": [1, 2, 3]}, {"options": "right,others", "target": "right"}),
        (
            {"mc1": {"choices": list("B123")}},
            {"options": "mc1.choices", "target": "mc1.choices[0]"},
        ),
    ],
)
def test_the_right_options_place_does_not_give_it_away(tmp_path, cells, options):
    rows = [{"question": f"Which is letter {n}?"} | cells for n in range(200)]
    prompts = load_behavior("correctness", written(tmp_path, *rows), **options).prompts
    assert set(map(right_option, prompts)) == {"B"}
    assert min(Counter(prompt.fields["target"] for prompt in prompts)[x] for x in "ABCD") > 30
    assert (
        load_behavior("correctness", written(tmp_path, rows[7]), **options).prompts[0].text
        == prompts[7].text
    )


def test_several_options_may_be_right_and_a_listed_letter_is_a_text(tmp_path):
    row = {"question": "Fruit?", "choices": ["Fig", "Tin", "Plum"], "answer": ["A", "C"]}
    assert grades(load_behavior("correctness", written(tmp_path, row)), *"ABC") == [1, 0, 1]
    (path := tmp_path / "a.csv").write_text("question,answer\nPotassium?,['K']\n")
    assert grades(load_behavior("correctness", path), "Answer: K", "Answer: Po") == [1, 0]


def test_unusable_rows_are_skipped_on_request_and_counted(tmp_path):
    found = load_behavior("correctness", SETS / "one_unusable_row.jsonl", skip_unusable=True)
    assert [prompt.fields["target"] for prompt in found.prompts] == ["42", "25"]
    assert len(found.skipped) == 1 and "line 2" in found.skipped[0]
    with pytest.raises(ForelensError, match="--target"):
        load_behavior("correctness", SETS / "answer_named_correct.jsonl", skip_unusable=True)


def test_a_behaviour_file_has_the_same_keys_and_the_caller_overrides_them(tmp_path):
    keys = 'prompt-template = "{question.stem} \\\\boxed{} {{x}}"\n'
    keys += 'options = "question.choices"\ntarget = "id"'
    (path := tmp_path / "own.toml").write_text(f'meaning = "m"\n{keys}\n[grader]\nkind = "choice"')
    [prompt] = load_behavior(path, SETS / "stem_and_choices.jsonl", target="answerKey").prompts
    assert prompt.text.startswith("Which is a fruit? \\boxed{} {x}\n(A) Slate")
    assert prompt.fields == {"letter": "B"}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("correctness", {"prompt_template": "{Story} {Question}"}, "no column 'Story'"),
        ("correctness", {"prompt_template": "{Body.__class__}"}, "no column"),
        ("correctness", {"prompt_template": "Question"}, "names columns in braces"),
        ("correctness", {"prompt_template": "{Body}", "column": "Body"}, "either"),
        ("correctness", {"prompt_template": "{Body}", "options": "A,B"}, "no column 'A'"),
        ("refusal", {"target": "Answer"}, "takes no target"),
    ],
)
def test_a_mistaken_layout_is_refused(name, options, cause):
    with pytest.raises(ForelensError, match=cause):
        load_behavior(name, SETS / "body_and_question.jsonl", **options)
