import gc
import pickle
import shutil

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from analyses import Study
from interp.behaviors import JudgeGrader, Prompt
from interp.behaviors.graders import judge
from interp.errors import ForelensError
from tests import tiny

VOCABULARY = ["<end>", "1", "0", "hmm", "good", "bad", "odd", "well"]
NEXT_WORD = {"good": "1", "bad": "0", "odd": "hmm"}
PROMPT = Prompt("p", "well")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A judge whose reply is set by the answer's last word, through NEXT_WORD."""
    path = tmp_path_factory.mktemp("judge")
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, unk_token="well"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=8, num_hidden_layers=1, max_position_embeddings=32, eos_token_id=0, **sizes
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    model.model.layers[0].self_attn.o_proj.weight.zero_()
    model.model.layers[0].mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight.copy_(torch.eye(8))
    model.lm_head.weight.zero_()
    for index, word in enumerate(VOCABULARY):
        model.lm_head.weight[VOCABULARY.index(NEXT_WORD.get(word, "<end>")), index] = 1
    model.save_pretrained(path)
    return path


@pytest.mark.parametrize("batch_tokens", [1, 8192])
def test_verdicts_return_to_their_rows_and_the_model_is_freed(folder, monkeypatch, batch_tokens):
    monkeypatch.setattr(judge, "BATCH_TOKENS", batch_tokens)
    grader = JudgeGrader(model=str(folder), instruction="{prompt} {answer}")
    answers = ["well well good", "bad", "odd", "", "well " * 40 + "good", "good", "bad"]

    def models_alive():
        return sum(type(thing) is LlamaForCausalLM for thing in gc.get_objects())

    gc.collect()
    before = models_alive()
    assert grader.grade([PROMPT] * 7, answers) == [1, 0, None, None, None, 1, 0]
    assert models_alive() == before
    assert pickle.loads(pickle.dumps(grader)) == grader


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ("config.json", "Cannot load the judge"),
        ("chat_template.jinja", "no chat template"),
        ("model.safetensors", "no safetensors"),
    ],
)
def test_check_finds_an_unusable_judge(folder, tmp_path, missing, cause):
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(missing))
    with pytest.raises(ForelensError, match=cause):
        JudgeGrader(model=str(tmp_path / "copy"), instruction="{answer}").check()


def test_reading_a_verdict():
    assert [judge.read_verdict(r) for r in ["1", " **0**", "Score: 1", "0."]] == [1, 0, 1, 0]
    unreadable = ["10", "0.5", "-1", "1. First,", "0 or 1", "1/2", "Yes", ""]
    assert {judge.read_verdict(reply) for reply in unreadable} == {None}


@pytest.mark.parametrize("named_by", ["flag", "file"])
def test_a_run_keeps_no_path_of_its_judge_and_loads_it_on_the_device(
    folder, tmp_path, small, monkeypatch, named_by
):
    own = shutil.copytree(folder, tmp_path / "my-judge")
    (tmp_path / "prompts.txt").write_text("\n".join(tiny.toy_prompts(30)))
    grader = '[grader]\nkind = "judge"\nmodel = "my-judge"\ninstruction = "{answer} good"'
    (tmp_path / "own.toml").write_text(f'meaning = "m"\nprompts = "prompts.txt"\n{grader}')
    settings = small | {"behavior": str(tmp_path / "own.toml"), "max_tokens": 24}
    Study(tmp_path / "run", **settings, **({"judge": str(own)} if named_by == "flag" else {}))
    manifest = (tmp_path / "run" / "manifest.json").read_text()
    assert "my-judge" in manifest and str(tmp_path) not in manifest

    places, read = [], AutoModelForCausalLM.from_pretrained

    def spy(name, **how):
        places.extend([how["device_map"]] * (name == str(own)))
        return read(name, **how)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", spy)
    assert {trace.grade for trace in Study(tmp_path / "run", device="cpu").traces("test")} == {1}
    assert places == [{"": "cpu"}]

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    monkeypatch.setattr("analyses.run.places._given", {})
    with pytest.raises(ForelensError, match=r"'my-judge', a local one.*--judge"):
        Study(tmp_path / "run", small["model"]).traces("val")
