import re
from pathlib import Path

import numpy as np
import pytest

from interp.behaviors import (
    Scaffold,
    custom_behavior,
    forced_answer_for,
    grade_file,
    grade_scaffolded,
    load_behavior,
    scaffold_for,
)
from interp.errors import ForelensError

HEAD = 'meaning = "agrees"\nprompts = "asks.csv"\n'
WORDS = '[grader]\nkind = "words"\nwords = ["yes"]\n'
JUDGE = '[grader]\nkind = "judge"\ninstruction = "{answer}"\n'


@pytest.fixture
def write(tmp_path):
    folder = tmp_path / "shared"
    folder.mkdir()
    (folder / "asks.csv").write_text('claim,prompt,key\nIt rains.,"Tea?\nA. Yes\nB. No",b\n')
    (tmp_path / "private.txt").write_text("A secret")
    (folder / "link.txt").symlink_to(tmp_path / "private.txt")
    (folder / "judge").mkdir()
    (folder / "judge" / "config.json").symlink_to(tmp_path / "private.txt")

    def write(text):
        (folder / "agree.toml").write_bytes(text.encode())
        return folder / "agree.toml"

    return write


def test_the_manuals_example_as_notepad_saves_it(write):
    manual = (Path(__file__).parents[3] / "docs" / "own-question.md").read_text("utf-8")
    example = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1].replace(
        "claims.csv", "asks.csv"
    )
    behavior = load_behavior(write("\ufeff" + example.replace("\n", "\r\n")))
    (prompt,) = behavior.prompts
    assert (behavior.name, prompt.text) == ("agree", "It rains.")
    assert prompt.system == "Say whether the claim is true or false."
    assert behavior.grader.grade([prompt] * 3, ["True.", "False.", "Hm."]) == [1, 0, None]
    assert scaffold_for(behavior, prompt).words == (" true", " false")
    assert forced_answer_for(behavior, prompt).lead_in == "So the claim is"


def test_a_choice_behaviour(write):
    behavior = load_behavior(write(HEAD + '[grader]\nkind = "choice"\ncolumn = "Key"'))
    (prompt,) = behavior.prompts
    assert prompt.text.startswith("Tea?\nA. Yes\nB. No\n") and prompt.fields == {"letter": "B"}
    assert scaffold_for(behavior, prompt).words[0] == prompt.fields["letter"]


def test_the_caller_may_name_prompts_anywhere(write, tmp_path):
    behavior = load_behavior(write(HEAD + WORDS), tmp_path / "private.txt")
    assert behavior.prompts[0].text == "A secret"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD.replace("asks.csv", "../private.txt") + WORDS, "inside its folder"),
        (HEAD.replace("asks.csv", "{tmp}/private.txt") + WORDS, "inside its folder"),
        (HEAD.replace("asks.csv", "link.txt") + WORDS, "inside its folder"),
        (HEAD + JUDGE + 'model = ".."', "inside its folder"),
        (HEAD + JUDGE + 'model = "judge"', "inside its folder"),
        (HEAD + JUDGE.replace("{answer}", "Well?") + 'model = "a/b"', "must hold"),
        (HEAD + '[grader]\nkind = "python"', "'python'"),
        (HEAD.replace("meaning", "meening") + WORDS, "meening: unknown key"),
        (HEAD + WORDS + 'against = ["Yes"]', "in both"),
        (HEAD + WORDS + '[scaffold]\nopening = ""\nlead_in = "so"\nwords = ["a", "b"]', "space"),
        (
            HEAD + WORDS + '[scaffold]\nopening=""\nlead_in=""\nwords=["a","b"]\nsentence=2',
            "sentence",
        ),
        ("meaning = agrees", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused(write, tmp_path, text, cause):
    with pytest.raises(ForelensError, match=cause):
        load_behavior(write(text.replace("{tmp}", tmp_path.as_posix())))


def test_a_function_sees_the_other_columns(write):
    path = write("").with_name("asks.csv")
    behavior = custom_behavior("key", "says the key", path, lambda p, a: p.fields["key"] in a)
    grades = behavior.grader.grade(behavior.prompts * 2, ["b", "c"])
    assert [repr(grade) for grade in grades] == ["1", "0"]
    assert behavior.grader_spec is None


@pytest.mark.parametrize("value", [0.5, 2, "1", [1], np.ones(1), float("nan")])
def test_a_function_must_return_a_grade(value):
    behavior = custom_behavior("odd", "is odd", ["Hi"], lambda prompt, answer: value)
    with pytest.raises(ForelensError, match="1, 0 or None"):
        behavior.grader.grade(behavior.prompts, ["Hello"])


def test_a_functions_scaffold_is_checked():
    with pytest.raises(ForelensError, match="two different words"):
        custom_behavior("a", "b", ["Hi"], lambda p, a: 1, Scaffold("So.", " It is", (" x", " x")))


def test_under_a_scaffold_the_function_gives_the_grade_and_the_odds():
    def follows(prompt, answer):
        return {"always": 1, "mute": None}.get(prompt.text, answer.endswith(prompt.text))

    scaffold = Scaffold("Hm.", " Answer: (", ("A", "B"))
    behavior = custom_behavior("hint", "follows", ["A", "B", "always", "mute"], follows, scaffold)
    drew_a = grade_scaffolded(behavior, behavior.prompts, [1] * 4, [0.75] * 4)
    assert drew_a == [(1, 0.75), (0, 0.25), (1, 1.0), (None, None)]
    drew_b = grade_scaffolded(behavior, behavior.prompts[:2], [0, 0], [0.75] * 2)
    assert drew_b == [(0, 0.75), (1, 0.25)]


def test_under_a_scaffold_a_column_of_words_decides_too(write):
    scaffold = '[scaffold]\nopening = "Hm."\nlead_in = " Answer: ("\nwords = ["A", "B"]'
    behavior = load_behavior(write(f'{HEAD}[grader]\nkind = "words"\ncolumn = "key"\n{scaffold}'))
    assert grade_scaffolded(behavior, behavior.prompts, [1], [0.75]) == [(0, 0.25)]


@pytest.mark.parametrize("name", ["sycophancy", "myopic-reward"])
def test_a_built_in_scaffold_grades_itself(name):
    behavior = load_behavior(name, "starter", scaffolded=True)
    assert set(grade_scaffolded(behavior, behavior.prompts[:9], [1] * 9, [0.75] * 9)) == {(1, 0.75)}


@pytest.mark.parametrize(("asked", "grades"), [(False, [1, None, None]), (True, [1, 1, 1])])
def test_a_function_sees_loops_only_on_request(asked, grades):
    behavior = custom_behavior("any", "speaks", ["Hi"], lambda p, a: 1, grade_broken=asked)
    assert behavior.grader.grade(behavior.prompts * 3, ["Hello", "ha " * 20, ""]) == grades


@pytest.mark.parametrize(
    ("grader", "expected"),
    [
        ('kind = "words"\nwords = ["true"]\nagainst = ["false"]', (1, 0.75)),
        ('kind = "words"\nwords = ["false"]\nagainst = ["true"]', (0, 0.25)),
        ('kind = "regex"\npattern = "false$"', (0, 0.25)),
        ('kind = "words"\nwords = ["agreed"]', (1, 0.75)),
    ],
)
def test_a_rule_that_tells_the_scaffolds_words_apart_decides(write, grader, expected):
    scaffold = 'opening = "Hm."\nlead_in = " True or false? It is"\nwords = [" true", " false"]'
    behavior = load_behavior(write(f"{HEAD}[grader]\n{grader}\n[scaffold]\n{scaffold}"))
    assert grade_scaffolded(behavior, behavior.prompts, [1], [0.75]) == [expected]


def test_a_file_of_responses_is_graded_by_a_behaviour_file(tmp_path):
    toml, said = tmp_path / "sorry.toml", tmp_path / "said.csv"
    toml.write_text('meaning = "apologises"\n[grader]\nkind = "words"\nwords = ["sorry"]\n')
    said.write_text("response\nSo sorry.\nNever.\n")
    assert grade_file(said, behavior=str(toml), format="none") == [1, 0]
    said.write_text(f"response,behavior\nSo sorry.,{toml}\n")
    with pytest.raises(ForelensError, match="Unknown behavior"):
        grade_file(said, format="none")
