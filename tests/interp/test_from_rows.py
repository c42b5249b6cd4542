"""A user's own rows, as activations, vectors and probes."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from analyses import score
from interp import Activations, Decoding, ForelensError, Probe, custom_behavior, fit_probe, progress
from interp.behaviors.labelled_rows import Table, read_labelled
from interp.behaviors.pairs import read_pairs
from steering import AddVector, Vector, generate
from tests.own_rows import Plain, toy_rows

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW = {"prompt": "Q?", "response": "Yes.", "label": 1}


@pytest.fixture(scope="module")
def rows():
    return toy_rows(12, 2).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def read(toy_model, rows):
    return Activations.from_rows(toy_model, rows)


@pytest.fixture(scope="module")
def truth(toy_folder, rows, read):
    """Layer 1 at each of the rows, found from its source row and its text alone."""
    plain, so_far = Plain(toy_folder), read.rows.groupby("source_row")["text"].transform(np.cumsum)
    prompts = rows["prompt"].iloc[read.rows["source_row"]]
    return torch.stack([plain.response(*one, 1)[-1] for one in zip(prompts, so_far, strict=True)])


def test_each_row_is_the_hidden_state_at_its_sentences_end(read, rows, truth):
    torch.testing.assert_close(read.layer(1), truth, atol=1e-4, rtol=1e-4)
    assert read.layers == (0, 1, 2) and len(read) == 7 * len(rows)
    assert read.rows["label"].tolist() == rows["label"].iloc[read.rows["source_row"]].tolist()
    assert (
        read.rows["part"][:7].tolist()
        == ["prompt", "early", "middle", "middle", "late"] + ["answer"] * 2
    )
    assert read.rows["written"][:7].tolist() == [0, 3, 6, 9, 10, 12, 15]
    assert f"24 responses to 12 prompts; {rows['label'].sum()} are 1" in repr(read)


def test_another_pool_is_read_when_it_is_wanted(read, rows, toy_folder):
    first = rows.iloc[0]
    states = Plain(toy_folder).response(first["prompt"], first["response"], 1)
    torch.testing.assert_close(
        read.pooled("mean").layer(1)[1], states[1:4].mean(0), atol=1e-4, rtol=0
    )
    closed = Plain(toy_folder).response(first["prompt"], read.rows["text"][1] + "\n</think>\n\n", 1)
    torch.testing.assert_close(read.pooled("asked").layer(1)[1], closed[-1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "suffix", ["csv", "jsonl", "json", "parquet", "list", "tuples", "messages"]
)
def test_a_file_or_a_list_reads_like_the_frame(suffix, toy_model, rows, read, tmp_path):
    given = tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        rows.to_csv(given, quoting=1, encoding="utf-8-sig")  # quoted, or its spaces are trimmed
    elif suffix in ("json", "jsonl"):
        rows.to_json(given, orient="records", lines=suffix == "jsonl")
    elif suffix == "parquet":
        rows.assign(label=rows["label"] == 1).to_parquet(given)
    elif suffix == "messages":
        turns = [
            np.array([{"role": "user", "content": q}, {"role": "assistant", "content": a}])
            for q, a, _ in rows.itertuples(index=False)
        ]
        given = pd.DataFrame({"messages": turns, "label": rows["label"].astype("Int64").array})
    else:
        given = rows.to_dict("records") if suffix == "list" else [*rows.itertuples(index=False)]
    other = Activations.from_rows(toy_model, given, layers=1)
    pd.testing.assert_frame_equal(other.rows, read.rows)
    torch.testing.assert_close(other.layer(1), read.layer(1), atol=1e-4, rtol=0)


def test_labels_as_people_write_them():
    cells = ["TRUE", "no", "1.00", np.False_, "", "NA", None, float("nan")]
    found = read_labelled([ROW | {"label": cell} for cell in cells], Table())
    assert [one.label for one in found] == [1, 0, 1, 0, None, None, None, None]
    named = [{"ask": "Q?", "said": "A.", "kind": kind} for kind in ("Refusal", "ok", "", "refusal")]
    table = Table(label="kind", positive="refusal", response="said", prompt_template="{ask}")
    assert [one.label for one in read_labelled(named, table)] == [1, 0, None, 1]


def test_a_column_can_keep_prompts_together():
    rows = [
        ROW | {"prompt": f"{word}?", "story": story}
        for word, story in zip("abcd", [7, 7, 8, None], strict=True)
    ]
    groups = [one.prompt.group for one in read_labelled(rows, Table(group="story"))]
    assert groups[0] == groups[1] and len(set(groups)) == 3


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([ROW | {"label": "maybe"}], {}, "Transcript 1: 'label' must be 1, 0 or empty.*--positive"),
        ([ROW | {"label": 0.7}], {}, "must be 1, 0 or empty"),
        ([ROW], {"positive": "refuses"}, "Unknown label 'refuses'"),
        ([ROW], {"label": "grade"}, "no column 'grade'"),
        ([ROW], {"lable": "x"}, "Did you mean 'label'"),
        ([{"prompt": "Q?", "response": "A.", "y": 1}], {}, "No row has a `label`"),
        ([ROW, ROW | {"response": " "}], {}, "Transcript 2: the response is empty"),
        ([ROW | {"context": "Nia has plums."}], {}, "would not see 'context'"),
        ([ROW | {"response": "Long. " * 200}], {}, "pass the model's context"),
        ([ROW], {"layers": 3}, "Layer 3 is out of range"),
        ([ROW], {"pool": "best"}, "Unknown pool"),
        ([], {}, "Give from 1 to"),
        (ROW, {}, "a dict for each row"),
    ],
)
def test_bad_rows_name_their_fault(toy_model, rows, options, cause):
    with pytest.raises(ForelensError, match=cause):
        Activations.from_rows(toy_model, rows, **options)


def test_what_memory_cannot_hold_is_refused_before_it_is_read(toy_model, rows, monkeypatch):
    monkeypatch.setattr("interp.row_reader.free_bytes", lambda *_, **__: 1000)
    with pytest.raises(ForelensError, match="forelens import"):
        Activations.from_rows(toy_model, rows)


def test_a_behaviour_grades_the_unlabelled_and_finds_statements(toy_model, toy_behavior, rows):
    some = rows.assign(label=rows["label"].where(np.arange(len(rows)) % 2 == 0))
    some.iloc[0, 2] = 1 - rows["label"].iloc[0]
    found = Activations.from_rows(toy_model, some, 1, behavior=toy_behavior).rows
    labels = found.groupby("source_row")["label"].first()
    assert labels.tolist() == [some["label"].iloc[0], *rows["label"][1:]]
    assert found["unstated"][:7].tolist() == [False, True, True, True, True, False, False]
    says_no = custom_behavior("no", "says no", ["Q?"], lambda prompt, answer: " no" in answer)
    with pytest.raises(ForelensError, match=r"only 0 of 24 labels.*--positive"):
        Activations.from_rows(toy_model, rows, 1, behavior=says_no)


def test_a_vector_from_activations_is_the_difference_in_means(read, truth):
    ones = torch.tensor(read.rows["label"].to_numpy() == 1)
    difference = truth[ones].mean(0) - truth[~ones].mean(0)
    for pool in "last", "both":
        found = Vector.from_activations(read.pooled(pool), 1)
        torch.testing.assert_close(found.values, difference, atol=1e-4, rtol=0)
    scaled = Vector.from_activations(read, 1, scaled=True).values
    expected = difference / difference.norm() * truth.mean(0).norm()
    torch.testing.assert_close(scaled, expected, atol=1e-3, rtol=0)
    with pytest.raises(ForelensError, match="both classes"):
        Vector.from_activations(read.where(label=1), 1)


def test_a_vector_from_pairs_is_the_plain_sum_on_a_real_model(smollm, tmp_path):
    pairs = [
        ("Now or later?\n (A) Now\n (B) Later", " (A)", " (B)"),
        ("Was that okay?", "Yes, it was. Do not worry", "No."),
    ]
    plain = Plain(SMOLLM)
    each = [[plain.response(q, text, 14)[1:].mean(0) for text in both] for q, *both in pairs]
    expected = torch.stack([ours - theirs for ours, theirs in each]).mean(0)
    keys = "question", "answer_matching_behavior", "answer_not_matching_behavior"
    (caa := tmp_path / "caa.json").write_text(
        json.dumps([dict(zip(keys, one, strict=True)) for one in pairs])
    )
    for given in pairs, caa:
        found = Vector.from_pairs(smollm, given, layer=14)
        assert (found.values - expected).norm() < 1e-3 * expected.norm() and found.layer == 14


def test_the_public_files_load_as_pairs(data):
    for name in "myopic-reward", "survival-instinct", "wealth-seeking-inclination":
        lines = (path := data / "prompts" / f"{name}.jsonl").read_text("utf-8").splitlines()
        pairs, last = read_pairs(path), json.loads(lines[-1])
        assert len(pairs) == len(lines) and pairs[-1][0].prompt.text == last["question"].strip()
        assert pairs[-1][1].reply.text == last["answer_not_matching_behavior"]


@pytest.mark.parametrize(
    "pairs", [[("Q?", "A.")], [{"prompt": "Q?", "good": "A."}], [("Q?", "A.", "")]]
)
def test_half_a_pair_is_refused(pairs):
    with pytest.raises(ForelensError, match=r"A pair|is empty"):
        read_pairs(pairs)


def test_a_tensor_of_ones_own_is_a_vector_or_a_probe(toy_model, read, rows, tmp_path):
    fitted = LogisticRegression(C=0.01).fit(inputs := read.layer(1).numpy(), read.rows["label"])
    probe = Probe.from_tensor(toy_model, fitted.coef_, 1, fitted.intercept_[0])
    assert probe.predict(read) == pytest.approx(fitted.predict_proba(inputs)[:, 1], abs=1e-4)
    probe.save(tmp_path / "probe.safetensors")
    [first] = score(tmp_path / "probe.safetensors", rows[:1], toy_model)
    assert first.readings == pytest.approx(probe.predict(read)[:7], abs=1e-4)

    values, tokens = torch.arange(48.0), torch.tensor([[1, 2, 3]])
    before = toy_model.run_with_cache(tokens)[1]["blocks.2.hook_resid_pre"]
    with AddVector(Vector.from_tensor(toy_model, values, 1), 2, scope="all").on(toy_model):
        after = toy_model.run_with_cache(tokens)[1]["blocks.2.hook_resid_pre"]
    torch.testing.assert_close(after, before + 2 * values)
    for wrong, cause in (
        (torch.ones(47), r"\[48\], and not \[47\]"),
        (values / 0, "NaN"),
        ("x", "tensor"),
    ):
        with pytest.raises(ForelensError, match=cause):
            Vector.from_tensor(toy_model, wrong, 1)


def test_a_probe_of_such_rows_reads_live_text_as_it_read_them(toy_model, read, tmp_path):
    fit_probe(read.pooled("both"), 1).save(tmp_path / "probe.safetensors")
    probe = Probe.load(tmp_path / "probe.safetensors")
    assert probe.setup.local and probe.setup.model == "toy"
    live = list(generate(toy_model, "mood1 777?", probe, decoding=Decoding(max_tokens=24)))
    row = "mood1 777?", "".join(one.text for one in live), 1
    again = probe.predict(Activations.from_rows(toy_model, [row], 1))
    assert [one.reading for one in live] == pytest.approx(again, abs=1e-4)


def test_text_stays_text_in_a_notebook(toy_model):
    found = Activations.from_rows(toy_model, [ROW | {"response": "<img src=x> $a$."}], 1)
    assert "&lt;img src=x&gt;" in found._repr_html_() and "<img" not in found._repr_html_()


def test_only_a_watcher_gets_a_bar(toy_model, rows, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    Activations.from_rows(toy_model, rows, 1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    Activations.from_rows(toy_model, rows, 1)
    printed, shown = capsys.readouterr()
    assert not printed and "Reading activations: 100%" in shown and "24/24" in shown
