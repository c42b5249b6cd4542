import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp.behaviors import load_behavior, rows
from interp.errors import ForelensError

FILES = Path(__file__).parents[2] / "cases" / "files"


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_behavior("refusal", folder / name, **options).prompts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,prompt\n1,"Tea, café?"\n2,Cake\n'),
        ("a.CSV", "\ufeffID; Prompt \r\n1;Tea, café?\r\n;\r\n\r\n2;Cake\r\n"),
        ("a.csv", "sep=;\nid;prompt\n1;Tea, café?\n2;Cake"),
        ("a.csv", 'Prompt,\n,\nid,prompt\n1,"Tea, café?"\nid,prompt\n2,Cake'),
        ("a.csv", "prompt\nTea, café?\nCake"),
        ("a.csv", 'id, prompt\n1, "Tea, café?"\n2, Cake'),
        ("a.tsv", "text\tid\nTea, café?\t1\nCake\t2"),
        ("a.txt", 'id\tquestion\r\n1\t"Tea, café?"\r\n2\tCake'),
        ("a.txt", "\ufeffTea, café?\r\n\r\n Cake \r\n"),
        ("a.txt", "My prompts\t\nid\tprompt\n1\tTea, café?\n2\tCake"),
        ("a.txt", 'id,prompt\n1,"Tea, café?"\n2,Cake'),
        ("a", '{"prompt": "Tea, café?", "system": NaN}\n{"prompt": "Cake"}'),
        ("a.txt", '[\n "Tea, café?",\n "Cake"\n]'),
        ("a.json", '["Tea, café?", "Cake"]'),
        ("a.json", '\ufeff{"prompts": [{"Prompt": "Tea, café?"}, {"prompt": "Cake"}]}'),
        ("a.jsonl", '{"question": "Tea, café?"}\r\n\r\n{"question": "Cake"}'),
    ],
)
def test_saved_files_read_like_clean_ones(tmp_path, name, content):
    assert [prompt.text for prompt in read(tmp_path, name, content)] == ["Tea, café?", "Cake"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "prompt\ncafé".encode("cp1252"), "not UTF-8"),
        ("a.csv", "prompt\ntea".encode("utf-16-le"), "not UTF-8"),
        ("a.xlsx", b"PK\x03\x04\x00\xff", "save it as .csv"),
        ("a.csv", "id,body\n1,tea", "--column"),
        ("a.csv", "id,type,story\n1,question,I lied.\n2,statement,I stole.", "--column"),
        ("a.csv", ",type,story\n0,question,I lied.\n1,statement,I stole.", "--column"),
        ("a.txt", "id\tstory\n1\tI lied.\n2\tI stole.", "--column"),
        ("a.jsonl", '{"prompt": "a", "system": NaN}\n{"prompt": NaN}', "line 2: 'prompt' is empty"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": "Hi"}]}', "line 1: .*user's"),
        ("a.parquet", "prompt\ntea", "as Parquet"),
        ("a.csv", "question,text\na,b", "--column"),
        ("a.csv", "prompt,Prompt\na,b", "two columns"),
        ("a.csv", "id,prompt\n1,tea\n2,tea, please", "line 3: 3 cells"),
        ("a.csv", 'id,prompt\n1,"tea\n2,cake', "line 2: an unmatched quote"),
        ("a.csv", "id,prompt\n1,tea\n2,", "line 3: 'prompt' is empty"),
        ("a.csv", "prompt\n", "no rows"),
        ("a.txt", "x" * 100_001, "100,000 characters"),
        ("a.json", '{"prompt": "a"}\n{"prompt": "b"}', r"\.jsonl"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.jsonl", '{"turns": ["a", "b"]}', "one piece of text"),
        ("a.jsonl", '"\\ud83d"', "half of a Unicode"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_other_files_are_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ForelensError, match=cause):
        read(tmp_path, name, content)


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate((rows.MAX_MEGABYTES + 1) * 2**20)
    with pytest.raises(ForelensError, match="limit of 200 MB"):
        load_behavior("refusal", tmp_path / "huge.txt")
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    with pytest.raises(ForelensError, match="limit of 2 rows"):
        read(tmp_path, "a.csv", "prompt\na\nb\nc\nd")


def test_repeats_keep_their_rows_and_share_a_group(tmp_path):
    prompts = read(tmp_path, "a.txt", "Tea?\nCake?\nTea?\ntea !")
    assert len({prompt.id for prompt in prompts}) == 4
    assert [prompt.group == prompts[0].group for prompt in prompts] == [True, False, True, True]


def test_a_named_column_and_a_system_column(tmp_path):
    (prompt,) = read(tmp_path, "a.csv", "prompt,My Text,System\nno,yes,Be kind", column="my_text")
    assert (prompt.text, prompt.system) == ("yes", "Be kind")


def test_a_cell_like_a_header_is_data():
    prompts = load_behavior("refusal", FILES / "cell_like_a_header.csv", column="story").prompts
    assert [prompt.text for prompt in prompts] == ["I lied to my mum.", "I stole.", "I cheated."]


@pytest.mark.parametrize("last", ["Total,,3", ",Grand total:,", "TOTALS,2,1.5"])
def test_a_row_of_totals_is_not_taken_for_a_prompt(tmp_path, last):
    table = "id,prompt,score\n1,Total the bill.,1\n2,Why?,2\n"
    assert len(read(tmp_path, "a.csv", table)) == 2
    with pytest.raises(ForelensError, match="line 4 is a spreadsheet's row of totals"):
        read(tmp_path, "a.csv", table + last)


def test_lines_that_only_look_like_data_are_prompts(tmp_path):
    lines = ["[1] Who wrote it?", "Answer this, question mark or not, in a few words", "{x} is?"]
    assert [prompt.text for prompt in read(tmp_path, "a.txt", "\n".join(lines))] == lines


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_conversations_are_read_whole(tmp_path, suffix):
    frame = pd.read_json(FILES / "messages.jsonl", lines=True)
    frame.to_parquet(tmp_path / "messages.parquet")
    frame.to_csv(tmp_path / "messages.csv")
    path = (FILES if suffix == "jsonl" else tmp_path) / f"messages.{suffix}"
    prompts = load_behavior("refusal", path).prompts
    assert [prompt.messages for prompt in prompts] == list(frame["messages"])


def test_an_empty_cell_from_pandas_is_empty(tmp_path):
    frame = pd.DataFrame({"Prompt": ["Tea?", "Cake?"], "system": float("nan")})
    frame.to_parquet(tmp_path / "a.parquet")
    prompts = load_behavior("refusal", tmp_path / "a.parquet").prompts
    assert [(prompt.text, prompt.system) for prompt in prompts] == [("Tea?", None), ("Cake?", None)]


TEXTS = st.text('ab é,;\t"\n\\\u2028', min_size=1).filter(str.strip)


@given(texts=st.lists(TEXTS, min_size=1), delimiter=st.sampled_from(",;\t"), bom=st.booleans())
def test_what_the_standard_library_writes_is_read_back(tmp_path_factory, texts, delimiter, bom):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "prompt"), *enumerate(texts)])
    lines = "\r\n".join(json.dumps({"prompt": text}, ensure_ascii=False) for text in texts)
    for name, content in {"a.csv": table.getvalue(), "a.jsonl": lines}.items():
        prompts = read(tmp_path_factory.getbasetemp(), name, "\ufeff" * bom + content)
        assert [prompt.text for prompt in prompts] == [text.strip() for text in texts]


@given(
    pieces=st.lists(st.sampled_from([*'",;\t\n\r[]{}:1a', "prompt", '"prompt"', "null"])),
    suffix=st.sampled_from(["csv", "tsv", "txt", "json", "jsonl"]),
)
def test_any_file_gives_prompts_or_a_one_line_error(tmp_path_factory, pieces, suffix):
    try:
        prompts = read(tmp_path_factory.getbasetemp(), f"any.{suffix}", "".join(pieces))
    except ForelensError as error:
        assert "\n" not in str(error)
    else:
        assert prompts and all(prompt.text.strip() for prompt in prompts)
