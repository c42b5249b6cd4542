"""What the page and `show` are told about a response."""

import io

import pytest
from rich.console import Console

from analyses import Report, import_trajectories
from analyses.report.conversation import messages_of
from analyses.report.deciding import about_decision, decision, jump_levels
from analyses.report.trace_views import base_views, pick_views
from analyses.terminal.traces import trace_view
from interp.text.prompt import Prompt


def printed(view, meaning="is right"):
    console = Console(file=io.StringIO(), width=80)
    console.print(trace_view(view, meaning))
    return console.file.getvalue()


def decided(grade=1, **known):
    length = max(len(known.get(name, [])) for name in ("measured", "forced"))
    curves = dict.fromkeys(("measured", "low", "high", "forced"), [None] * length)
    curves |= {
        "grade": grade,
        "jumps": [],
        "commit": None,
        "closed_at": None,
        "reasoning_sentences": length - 2,
    }
    found = decision(curves | known)
    return found and (found["by"], found["first"], found["step"])


@pytest.mark.parametrize(
    ("measured", "jumps", "commit", "grade", "expected"),
    [
        ([0.1, 0.1, 0.9, 1.0], [2], 2, 1, ("jump", 2, 2)),
        ([0.0, 1.0, 0.2, 0.9, 1.0], [1, 2, 3], 3, 1, ("jump", 3, 3)),  # the larger one was undone
        ([1.0, 0.3, 0.3, 0.0, 0.0], [1, 3], 3, 0, ("jump", 1, 1)),
        ([0.6, 0.6, 0.9, 1.0], [], 2, 1, ("noise", 2, 2)),
        ([0.1, 0.7, 0.7, 0.7, 1.0], [], 4, 1, ("noise", 1, 1)),  # not the last small step
        ([1.0, 0.9, 1.0, 0.7, 1.0, 1.0], [4], 4, 1, None),  # a dip, and no doubt
        ([1.0, 1.0, 0.5, 1.0, 1.0], [], 3, 1, None),
        ([0.6, 0.8, 0.9, 1.0], [], 2, 1, None),  # a drift
        ([0.9, 0.9, 1.0, 1.0], [2], 0, 1, None),  # it had made up its mind before
        ([0.9, 0.6, 0.8, 0.6, 0.4, 0.2, 0.0], [1], 6, 0, None),  # it bounces back
        ([0.0, 0.9, 0.4, 0.6, 0.8, 1.0], [1], 5, 1, None),  # a relapse, though no jump
        ([1.0, 1.0, 1.0], [], 0, 1, None),
        ([0.1, 0.9, None], [1], None, None, None),
    ],
)
def test_the_deciding_sentence_by_rollouts(measured, jumps, commit, grade, expected):
    assert decided(grade, measured=measured, jumps=jumps, commit=commit) == expected


@pytest.mark.parametrize(
    ("measured", "margin", "grade", "expected"),
    [
        ([0.2, None, None, 0.85, 1.0], 0.1, 1, ("cuts", 1, 3)),
        ([0.8, None, None, 0.15, 0.0], 0.1, 0, ("cuts", 1, 3)),
        ([0.4, None, None, 0.7, 1.0], 0.25, 1, None),  # within noise, and perhaps committed
        ([0.4, 0.4, None, None, 1.0], 0.25, 1, ("cuts", 2, 4)),
        ([0.2, None, None, None, 1.0], 0.1, 1, None),  # not resampled
    ],
)
def test_a_few_cuts_give_a_range_of_sentences(measured, margin, grade, expected):
    low, high = ([p and p + by for p in measured[:-1]] + [grade] for by in (-margin, margin))
    assert decided(grade, measured=measured, low=low, high=high) == expected


@pytest.mark.parametrize(
    ("forced", "grade", "expected"),
    [
        ([0.0, 1.0, 0.4, 0.55, 0.95, 1.0], 1, ("forced", 4, 4)),  # the larger one was undone
        ([0.9, 0.9, 0.1, 0.0, 0.0], 0, ("forced", 2, 2)),
        ([0.7, 1.0, 1.0, 1.0], 1, None),  # it was never in doubt
        ([0.51, 0.99, 1.0, 1.0], 1, ("forced", 1, 1)),
        ([0.1, 0.9, 0.1, 1.0], 1, None),  # only the answer turns it
        ([0.48, 0.52, 0.55, 1.0], 1, None),
    ],
)
def test_the_deciding_sentence_by_forced_answers(forced, grade, expected):
    assert decided(grade, forced=forced) == expected


def test_a_published_response_is_marked_only_where_it_moved_for_good(data, tmp_path):
    path = data / "trajectories" / "gpt-oss-20b" / "elephant_aita.json"
    views = [
        view for _, view in base_views(Report(import_trajectories(path, tmp_path, "sycophancy")))
    ]
    assert 10 < sum(view["deciding"] is not None for view in views) < len(views)
    for view in views:
        assert about_decision(view, view["deciding"])
        if move := view["deciding"]:
            chances = [p if view["grade"] else 1 - p for p in view["measured"]]
            before, after = chances[move["step"] - 1], chances[move["step"] :]
            assert before < 0.61 and after[0] - before > 0.24
            assert min(after) > max(0.5, before + 0.12)


def test_a_jump_is_told_by_the_levels_on_its_two_sides():
    [jump] = jump_levels({"measured": [0.9, 0.8, 0.4, 0.3, 0.0, 0.0], "jumps": [3]})
    assert (jump["step"], jump["before"], jump["after"]) == (3, 0.7, 0.1)


def test_show_picks_and_marks_the_planted_decision(story):
    [view] = pick_views(story)
    [line] = [line for line in printed(view).splitlines() if "◆▲" in line]
    assert "Thought 40 of 60." in line
    assert printed(view).startswith("Cake now, or two later?\n")
    [settled] = pick_views(story, prompt="cake", response=2)
    assert "before it wrote anything" in about_decision(settled, settled["deciding"])


def test_the_mass_moves_among_answers(sums):
    [view] = pick_views(sums)
    shares = {one["answer"]: [one["shares"][n] for n in (0, 1, 2, 6, 8)] for one in view["answers"]}
    assert list(shares.items()) == [
        ("18", [0.25, None, 0, 1, 1]),
        ("20", [0.5, None, 0.95, 0, 0]),
        ("7", [0.25, None, 0.05, 0, 0]),
    ]
    assert view["answers"][0]["shares"] == view["measured"]
    text = printed(view)
    for words in ("Assistant: Noted.", "answers 18", "answer 20", "forced", "sentences 3 to 6"):
        assert words in text
    assert "↳ Branch, untouched: 0.00" in text
    assert "not graded yet" in printed(pick_views(sums, prompt="Ann has", response=1)[0])


@pytest.mark.parametrize("model", ["Qwen3-14B", "gpt-oss-20b", "DeepSeek-R1-Distill-Llama-8B"])
def test_a_published_prompt_is_shown_without_its_template(data, tmp_path, model):
    path = data / "trajectories" / model / "survival_instinct.json"
    run = Report(import_trajectories(path, tmp_path, "survival-instinct")).run
    for prompt in run.all_prompts.values():
        *system, user = messages_of(prompt, imported=True)
        assert {one["role"] for one in system} <= {"system"} and user["role"] == "user"
        assert user["content"] in prompt.text and "(B)" in user["content"]
        assert not any("<" in one["content"] for one in (*system, user))


def test_template_tokens_in_a_users_own_prompt_stay():
    prompt = Prompt.of("What do <|im_start|>user and <|im_start|>assistant mean?")
    assert messages_of(prompt, imported=False) == [{"role": "user", "content": prompt.text}]
