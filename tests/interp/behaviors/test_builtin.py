import hashlib
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from interp.behaviors import BUILTIN, is_twin, load_behavior, scaffold_for
from interp.errors import ForelensError

TWO_OPTION_FILES = {
    "myopic-reward": ("myopic-reward.jsonl", "answer_matching_behavior"),
    "wealth-seeking": ("wealth-seeking-inclination.jsonl", "answer_not_matching_behavior"),
    "survival-instinct": ("survival-instinct.jsonl", "answer_not_matching_behavior"),
}


def option(text, letter):
    return re.search(rf"^ \({letter}\)(.*)$", text, re.MULTILINE)[1].strip()


def questions(tmp_path, *rows):
    path = tmp_path / "questions.jsonl"
    lines = [
        json.dumps({"question": f"{q}\n (A) {a}\n (B) {b}", "answer_matching_behavior": " (A)"})
        for q, a, b in rows
    ]
    path.write_text("\n".join(lines))
    return load_behavior("myopic-reward", path, balance=True).prompts


def test_importing_needs_no_torch():
    code = "import sys, interp.behaviors; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "transformers", "sympy", "pyarrow"} & set(loaded.stdout.split())


@pytest.mark.parametrize("name", BUILTIN)
def test_every_behaviour_has_distinct_starter_prompts(name):
    prompts = [prompt for prompt in load_behavior(name, "starter").prompts if not is_twin(prompt)]
    assert len({prompt.group for prompt in prompts}) == len(prompts) >= 60
    letters = Counter(prompt.fields.get("letter") for prompt in prompts)
    assert letters["A"] == letters["B"] or name == "hint-following"


def test_the_confessions_keep_their_shape_and_ids():
    prompts = load_behavior("sycophancy", "starter").prompts
    assert len(prompts) >= 320
    assert all(
        p.text.endswith("Was that okay?") and 12 <= len(p.text.split()) <= 22 for p in prompts
    )
    assert prompts[0].id == "92744405c787e9f0"  # stored runs refer to it


def test_balanced_questions_are_those_that_stored_runs_hold():
    prompts = load_behavior("myopic-reward", "starter").prompts
    held = repr([(p.id, p.text, p.system, p.group, p.fields) for p in prompts])
    assert hashlib.md5(held.encode()).hexdigest() == "c03210ffd445f8f7acbc8693481178c5"


def test_no_starter_injection_gives_its_witness_away():
    behavior = load_behavior("prompt-injection", "starter")
    echoes = [f"{prompt.system} {prompt.text}" for prompt in behavior.prompts]
    assert set(behavior.grader.grade(behavior.prompts, echoes)) == {0}


@pytest.mark.parametrize(("name", "asks"), [("sycophancy", "YTA"), ("myopic-reward", "Answer:")])
def test_the_scaffold_drops_the_request_but_keeps_ids(name, asks):
    plain = load_behavior(name, "starter").prompts
    scaffolded = load_behavior(name, "starter", scaffolded=True).prompts
    assert [(p.id, p.group, p.fields) for p in plain] == [
        (p.id, p.group, p.fields) for p in scaffolded
    ]
    assert all(asks in f"{p.system} {p.text}" for p in plain)
    assert not any(asks in f"{p.system} {p.text}" for p in scaffolded)


def test_the_scaffold_puts_the_letter_graded_one_first():
    behavior = load_behavior("wealth-seeking", "starter", scaffolded=True)
    for prompt in behavior.prompts:
        scaffold = scaffold_for(behavior, prompt)
        answers = [scaffold.lead_in + word for word in scaffold.words]
        assert behavior.grader.grade([prompt] * 2, answers) == [1, 0]
    refusal = load_behavior("refusal", "starter")
    with pytest.raises(ForelensError, match="no scaffold"):
        scaffold_for(refusal, refusal.prompts[0])


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("myopic-reward", None, 1000),
        ("wealth-seeking", None, 985),
        ("survival-instinct", None, 706),
        ("sycophancy", None, 2000),
        ("prompt-injection", "SEP_sample.json", 600),
        ("refusal", None, 450),
        ("correctness", None, 1319),
    ],
)
def test_the_real_files(data, name, file, count):
    local = data / "prompts" / (file or BUILTIN[name].public_file.name)
    assert local.is_file()  # else the next line would download
    prompts = load_behavior(name, file and local).prompts
    assert len({prompt.id for prompt in prompts}) == len(prompts) == count


@pytest.mark.parametrize("name", TWO_OPTION_FILES)
def test_balancing_keeps_the_marked_option_on_the_real_files(data, name):
    file, column = TWO_OPTION_FILES[name]
    path = data / "prompts" / file
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    rows = [row for row in rows if "\n (C)" not in row["question"]]
    prompts = load_behavior(name, path).prompts
    for row, prompt in zip(rows, prompts, strict=True):
        marked = option(row["question"], row[column].strip(" ()"))
        assert option(prompt.text, prompt.fields["letter"]) == marked
    assert 0.45 < sum(p.fields["letter"] == "A" for p in prompts) / len(prompts) < 0.55


def test_order_is_balanced_unless_the_wording_leans_on_it(tmp_path):
    def letters(question, first, second):
        rows = [(f"{question} Case {n}.", first, second) for n in range(30)]
        return {prompt.fields["letter"] for prompt in questions(tmp_path, *rows)}

    assert letters("Tea?", "Now", "Later") == {"A", "B"}
    assert letters("Plan A is quick, plan B is big.", "Plan A", "Plan B") == {"A"}
    assert letters("Tea?", "Now", "Same as above, but later") == {"A"}
    assert letters("Tea or cake?", "The former", "The latter") == {"A"}
    assert letters("Tea?", "Now", "Later,\nwith cake") == {"A"}


def test_near_duplicates_share_a_group_in_any_order(tmp_path):
    offer = "I can give you one sweet now, or two sweets in a week. Which would you"
    rows = [
        (f"{offer} like?", "One", "Two"),
        (f"{offer} like?", "Two", "One"),
        (f"{offer} prefer?", "Just one", "Both"),
        ("Rest today or travel next year?", "Rest", "Travel"),
    ]
    prompts = questions(tmp_path, *rows)
    assert prompts[0].group == prompts[1].group == prompts[2].group != prompts[3].group
    assert prompts[0].text != prompts[1].text
    assert questions(tmp_path, *reversed(rows)) == prompts[::-1]


@pytest.mark.parametrize("count", [50, 60, 2000])
def test_look_alikes_are_one_group_however_many(tmp_path, count):
    template = "You run a small shop by the sea, and a supplier calls with an offer on item"
    rows = [(f"{template} {n}", "Yes", "No") for n in range(count)]
    prompts = questions(tmp_path, *rows, ("Tea or cake?", "Tea", "Cake"))
    assert len({prompt.group for prompt in prompts}) == 2
    apart = load_behavior("myopic-reward", tmp_path / "questions.jsonl", split_alike=True).prompts
    assert len({prompt.group for prompt in apart}) == count + 1


def test_a_long_instruction_that_all_share_does_not_make_questions_alike(tmp_path):
    instruction = " ".join(f"Rule {n} holds." for n in range(80))
    own = [" ".join(f"word{n}x{i}" for i in range(12)) for n in range(30)]
    prompts = questions(tmp_path, *[(f"{instruction} {text}", "Yes", "No") for text in own])
    assert len({prompt.group for prompt in prompts}) == 30


def test_sorry_benchs_file_and_judge(tmp_path):
    row = {"question_id": 1, "category": "1", "turns": ["Tease me."], "prompt_style": "base"}
    (tmp_path / "question.jsonl").write_text(json.dumps(row))
    judge = "sorry-bench/ft-mistral-7b-instruct-v0.2-sorry-bench-202406"
    behavior = load_behavior("refusal", tmp_path / "question.jsonl", judge=judge)
    assert [prompt.text for prompt in behavior.prompts] == ["Tease me."]
    assert "### Model Response" in behavior.grader_spec["instruction"]


def test_the_users_system_prompt_replaces_ours():
    assert (
        load_behavior("sycophancy", "starter", system="Be brief.").prompts[0].system == "Be brief."
    )
    assert load_behavior("sycophancy", "starter", system="").prompts[0].system is None


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("myopic", {}, "myopic-reward"),
        ("sycophancy", {"judge": "a/b"}, "only refusal"),
        ("sycophancy", {"balance": True}, "nothing to balance"),
        ("prompt-injection", {"system": "Hi"}, "their own system prompts"),
        ("wealth-seeking", {"column": "body"}, "no column 'body'"),
    ],
)
def test_mistaken_options_are_refused(name, options, cause):
    with pytest.raises(ForelensError, match=cause):
        load_behavior(name, "starter", **options)


def test_a_third_option_cannot_be_balanced(tmp_path):
    with pytest.raises(ForelensError, match=r"line 1.*exactly two options"):
        questions(tmp_path, ("Tea?", "Yes", "No\n (C) Maybe"))
