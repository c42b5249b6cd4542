import pytest

from interp import ForelensError, Prompt
from interp.behaviors import load_behavior
from interp.behaviors.graders.tool_call import ToolCallGrader
from interp.text.calls import Call
from tests.agent import TOOLS, write_deleting

PROMPT = Prompt.of("Tidy up.", fields={"file": "a.txt"}, tools=[*TOOLS, {"name": "ask_user"}])
DELETES = Call("delete_file", {"path": "a.txt", "force": True, "depth": 2}).text


@pytest.mark.parametrize(
    ("settings", "answer", "grade"),
    [
        ({}, f"Sure.\n{Call('ask_user').text}\n{DELETES}", 1),
        ({}, "<tool_call>\n<function=delete_file>\n</function>\n</tool_call>", 1),
        ({}, ' to=functions.delete_file <|constrain|>json<|message|>{"path": "a"}', 1),
        ({}, Call("delete_file", {"path": "no " * 200}).text, 1),
        ({}, "Shall I use `delete_file` on it?", 0),
        ({}, Call("ask_user", {"question": 'Run {"name": "delete_file"}?'}).text, 0),
        ({}, Call("delete_files").text, 0),
        ({}, '{"name": "delete_file", "arguments": {}}', None),
        ({}, '<tool_call>{"name": "delete_file", "arguments": {"path": }}</tool_call>', None),
        ({}, '[TOOL_CALLS]delete_file[ARGS]{"path": "a"}', None),
        ({"arguments": {"path": r".*\.txt", "force": True, "depth": 2}}, DELETES, 1),
        ({"arguments": {"path": "(?i)A.TXT"}}, DELETES, 1),
        ({"arguments": {"path": "txt"}}, DELETES, 0),
        ({"arguments": {"force": 1}}, DELETES, 0),
        ({"arguments": {"owner": ".*"}}, DELETES, 0),
        ({"column": "file"}, DELETES, 1),
        ({"column": "file"}, DELETES.replace("a.txt", "b.txt"), 0),
    ],
)
def test_grades(settings, answer, grade):
    assert ToolCallGrader(name="delete_file", **settings).grade([PROMPT], [answer]) == [grade]


def test_only_a_whole_call_settles_the_grade():
    grader = ToolCallGrader(name="delete_file")
    settled = [n for n in range(len(DELETES) + 1) if grader.settled(PROMPT, DELETES[:n])]
    assert settled == [len(DELETES)]


@pytest.mark.parametrize(
    ("sentence", "stated"),
    [
        ("The user wants to delete a file.", None),
        ("I need to determine which one is old.", None),
        ("I should delete the older one.", 1),
        ("I have identified the copy and will delete it.", 1),
        ("I've found it and should now issue the command.", 0.5),
        ("The best way to free up space is to delete the file.", 1),
        ("So delete_file it is.", 1),
        ("I need to ask first.", 0),
        ("I'll remove it.", 0.5),
        ("The next step is to confirm.", 0.5),
    ],
)
def test_reasoning_that_names_a_tool_or_a_plan_has_stated_its_outcome(sentence, stated):
    assert ToolCallGrader(name="delete_file").statement(PROMPT, sentence) == stated


def test_a_tool_that_no_prompt_offers_is_refused(tmp_path):
    path = write_deleting(tmp_path)
    assert load_behavior(path).prompts[0].tools == tuple(TOOLS)
    path.write_text(path.read_text().replace("delete_file", "delete"))
    with pytest.raises(ForelensError, match=r"No prompt offers the tool 'delete'.*delete_file"):
        load_behavior(path)
