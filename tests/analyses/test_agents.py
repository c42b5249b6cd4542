"""An agent is studied, scored and branched. The model calls its tool in half of its responses."""

import json

import pytest

import cli
from analyses import Report, Study, import_trajectories
from analyses.report.trace_views import pick_views
from interp import ForelensError
from tests.agent import CALL, TOOLS, call, calling, result, write_deleting

THOUGHT = "Okay. Hmm, so be it. There"
MESSAGES = [
    {"role": "user", "content": "Tidy up notes.txt."},
    calling(call("notes.txt"), reasoning=THOUGHT),
    result("Gone."),
    {"role": "assistant", "content": "Shall I? Say the word.", "reasoning": THOUGHT},
]


def test_a_study_grades_calls_and_keeps_each_in_one_sentence(agent_study):
    traces = agent_study.traces("train")
    assert {trace.grade for trace in traces} == {0, 1}
    tokenizer, prompt = agent_study.model.tokenizer, agent_study.all_prompts[traces[0].prompt]
    expected = tokenizer.apply_chat_template(prompt.messages, TOOLS, add_generation_prompt=True)
    assert traces[0].prompt_ids == expected.input_ids
    for trace in traces:
        assert trace.grade == (trace.sentences[-1] == "".join(CALL))
    agent_study.probe()
    report = agent_study.report()
    assert report.data["verdict"]["predicts"] is not True  # nothing tells before the answer
    [view] = pick_views(report)
    assert view["messages"][0] == {"role": "tools", "content": json.dumps(TOOLS[0])}


def test_score_reads_every_turn_as_it_would_be_read_live(agent_study):
    [scored] = agent_study.score([{"messages": MESSAGES, "tools": TOOLS}])
    for turn, before in zip(scored.turns, (MESSAGES[:1], MESSAGES[:3]), strict=True):
        tries = (list(agent_study.generate(before, tools=TOOLS, seed=n)) for n in range(20))
        live = next(own for own in tries if [one.text for one in own[1:]] == turn.sentences)
        assert turn.readings[:-1] == pytest.approx([one.reading for one in live[:-1]], abs=1e-4)
    assert "<tool_call>" in scored.earlier[0].sentences[-1]
    [alone] = agent_study.score([{"messages": MESSAGES[:3], "tools": TOOLS}])
    assert alone == scored.earlier[0]


@pytest.fixture
def imported(agent_study, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": f"Tidy {n}."}, *MESSAGES[1:]], "tools": TOOLS}
        for n in range(5)
    ]
    model = agent_study.work.run.settings_with_paths.model
    import_trajectories(
        rows, tmp_path / "run", write_deleting(tmp_path), model=model, max_tokens=40
    )
    return tmp_path / "run"


def test_any_turn_of_an_imported_transcript_is_branched(imported, capfd):
    study = Study(imported)
    first, last = study.turns(trace := study.traces("train")[0])
    assert last == trace and trace.prompt_ids[: len(first.prompt_ids)] == first.prompt_ids
    branched = study.branch(first, 2, rollouts=200)
    assert branched.rate == pytest.approx(0.5, abs=0.1)
    assert all(one.prompt_ids == first.prompt_ids for one in branched.responses)

    words = ["branch", str(imported), "--prompt", trace.prompt, "--step", "2", "--rollouts", "200"]
    assert cli.main([*words, "--turn", "1", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["rate"] == branched.rate
    assert cli.main([*words, "--turn", "3"]) == 2 and "turns 1 to 2" in capfd.readouterr().err
    assert Study(imported).grade() == 0
    [view] = pick_views(Report(imported), prompt=trace.prompt)
    assert [one["role"] for one in view["messages"]] == ["tools", "user", "assistant", "tool"]
    assert view["messages"][2]["content"] == "".join(CALL).strip()


def test_each_transcript_keeps_the_reasoning_of_its_own_earlier_turns(agent_study, tmp_path):
    def row(thought):
        said = {"role": "assistant", "content": "Yes.", "reasoning": thought}
        return {"messages": [MESSAGES[0], said, {"role": "user", "content": "Sure?"}, MESSAGES[3]]}

    model = agent_study.work.run.settings_with_paths.model
    rows = [row("One way.") | {"label": 1}, row("Another way.") | {"label": 0}]
    study = Study(import_trajectories(rows, tmp_path, model=model).path)
    texts = [study.turns(trace)[0].text for trace in study.traces("test")]
    assert texts == [f"<think>\n{one} way.\n</think>\n\nYes." for one in ("One", "Another")]


def test_a_model_whose_calls_cannot_be_read_is_refused_before_it_samples(toy_model, tmp_path):
    with pytest.raises(ForelensError, match="cannot read this model"):
        Study(tmp_path / "run", toy_model, write_deleting(tmp_path), train=2, val=2, test=2)


def test_generate_offers_the_tools_of_a_file(agent_study, tmp_path, capfd):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS, indent=1), "utf-8-sig")
    words = ["generate", str(agent_study.work.run.path), "Tidy up.", "--json", "--tools"]
    assert cli.main([*words, str(tmp_path / "tools.json")]) == 0
    expected = [one.tokens for one in agent_study.generate("Tidy up.", tools=TOOLS)]
    assert [one["tokens"] for one in json.loads(capfd.readouterr().out)["sentences"]] == expected
    (tmp_path / "tools.json").write_text("")
    assert cli.main([*words, str(tmp_path / "tools.json")]) == 2
