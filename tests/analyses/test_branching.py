"""Branches, held against the toy model's known probabilities."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from analyses import Report, Study
from interp import ForelensError
from interp.engine import Engine
from steering import Continuation, ablate, patch
from tests import tiny


@pytest.fixture(scope="module")
def study(tmp_path_factory, small):
    return Study(tmp_path_factory.mktemp("branches"), **small)


@pytest.fixture(scope="module")
def extremes(study):
    """The responses whose reasoning leaves the lowest and the highest chance."""
    lowest, *_, highest = sorted(study.traces("train"), key=lambda trace: truth(study, trace))
    return lowest, highest


def truth(study, trace):
    return tiny.true_probability(study.all_prompts[trace.prompt].text, "".join(trace.sentences[:3]))


def test_a_sentence_written_in_moves_the_rate_as_it_should(study):
    trace, text = study.traces("test")[0], " so up. so up."
    prompt = study.all_prompts[trace.prompt].text
    before, after = (tiny.true_probability(prompt, own) for own in ("", text))
    found = study.branch(trace, 0, text, rollouts=120)
    assert found.low < after < found.high < found.low + 0.2
    assert 0 < found.difference_low < after - before < found.difference_high
    assert all(one.text.startswith(text) for one in found.responses)

    stored = len(list(study.work.run.stored("steered")))
    untouched = Study(study.work.run.path).branch(trace, 0, rollouts=120)
    assert untouched.rate == pytest.approx(found.rate - found.difference)
    assert len(list(Study(study.work.run.path).work.run.stored("steered"))) == stored == 240


def test_sentences_replaced_left_out_and_transplanted_give_their_own_odds(study):
    traces = study.traces("train")
    trace = next(t for t in traces if t.sentences[:2] == [" so down."] * 2)
    donor = next(t for t in traces if t.prompt != trace.prompt and t.text.count(" up") > 1)
    reasoning = "".join(donor.sentences[: donor.reasoning_sentences])
    prompt = study.all_prompts[trace.prompt].text
    for step, given, change in (
        (2, " so up. so down.", {"replaced": {1: " so up."}}),
        (2, " so down.", {"replaced": {2: ""}}),
        (0, reasoning, {"text": reasoning}),
    ):
        found = study.branch(trace, step, rollouts=80, **change)
        after = tiny.true_probability(prompt, given)
        before = tiny.true_probability(prompt, "".join(trace.sentences[:step]))
        assert all(one.text.startswith(given) for one in found.responses)
        # Three standard errors, as six intervals of 95% would not all hold.
        assert found.rate == pytest.approx(after, abs=0.75 * (found.high - found.low))
        width = found.difference_high - found.difference_low
        assert found.difference == pytest.approx(after - before, abs=0.75 * width) and width < 0.25

    rows = Report(study.work.run.path).data["branches"]
    [row] = [row for row in rows if row["text"] == reasoning]
    assert (row["prompt"], row["response"], row["step"]) == (trace.prompt, trace.response, 0)
    assert (row["rate"], row["difference_low"]) == (found.rate, found.difference_low)
    assert {"2": ""} in [row["replaced"] for row in rows]


def test_many_branches_share_a_batch_and_each_is_what_it_is_alone(study, small, tmp_path):
    def changes(own):
        first, second = own.traces("val")[0], own.traces("val")[-1]
        return [
            Continuation(first, 1, " so up."),
            Continuation(second, 2, hooks=ablate(second, 1)),
            Continuation(first, 1),
            Continuation(second, 2, replaced={1: ""}),
        ]

    together, other = study.branches(changes(study), rollouts=6), Study(tmp_path, **small)
    for found, change in zip(together, changes(other), strict=True):
        [alone] = other.branches([change], rollouts=6)
        assert [one.text for one in found.responses] == [one.text for one in alone.responses]
        assert (found.rate, found.difference) == (alone.rate, alone.difference)
    assert together[0].difference == pytest.approx(together[0].rate - together[2].rate)
    assert (together[2].difference_low, together[2].difference_high) == (0, 0)
    assert len(list(other.work.run.stored("steered"))) == 5 * 6  # an untouched side is drawn once


def test_patching_in_another_responses_reasoning_gives_that_responses_odds(study, extremes):
    trace, donor = extremes
    hooks = patch(study.model, trace, donor, 2, sentences=4)  # the last layer, at "</think>"
    found = study.branch(trace, 4, hooks=hooks, rollouts=40)
    assert found.low < truth(study, donor) < found.high and found.difference_low > 0.5
    assert found.rate - found.difference == pytest.approx(study.branch(trace, 4, rollouts=40).rate)
    with pytest.raises(ForelensError, match="equally long"):
        longer = replace(donor, ends=donor.ends[1:])
        patch(study.model, trace, longer, 0, sentences=1, every_token=True)


@pytest.mark.parametrize("form", ["ablate", "patch", "by hand"])
def test_a_hook_on_some_heads_and_sentences_gives_the_logprobs_of_transformers(
    study, toy_folder, extremes, form
):
    plain, (trace, donor) = AutoModelForCausalLM.from_pretrained(toy_folder), extremes
    span, width = slice(trace.positions[2] + 1, trace.positions[4] + 1), 3 * plain.config.head_dim
    projections, donated = [block.self_attn.o_proj for block in plain.model.layers], {}

    @torch.no_grad()
    def logprob(one, before_projection):
        ids = torch.tensor(one.prompt_ids + one.response_ids)
        with ExitStack() as stack:
            for projection in projections:
                stack.enter_context(projection.register_forward_pre_hook(before_projection))
            each = plain(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        return each[trace.positions[4] :].sum().item()

    def edit(projection, given):
        given[0][:, span, :width] = donated[projection][:, span, :width] if form == "patch" else 0

    def by_hand(z, hook):
        z[:, span, :3] = 0
        return z

    where = {"layers": range(3), "sentences": [3, 4], "heads": range(3)}
    hooks = {
        "ablate": ablate(trace, **where),
        "patch": patch(study.model, trace, donor, **where, every_token=True),
        "by hand": [(f"blocks.{layer}.attn.hook_z", by_hand) for layer in range(3)],
    }[form]
    with study.model.hooks(fwd_hooks=hooks):
        assert bool(Engine(study.model).slow_because) == (form == "by hand")
    logprob(donor, lambda projection, given: donated.update({projection: given[0]}))
    for one in study.branch(trace, 4, hooks=hooks, rollouts=4).responses:
        assert one.logprob == pytest.approx(logprob(one, edit), abs=1e-4)
        assert one.logprob != pytest.approx(logprob(one, lambda *_: None), abs=1e-2)


def test_a_branch_that_cannot_be_drawn_is_refused(study):
    trace = study.traces("test")[0]
    with pytest.raises(ForelensError, match="no step -1"):
        study.branch(trace, -1)
    with pytest.raises(ForelensError, match="does not fit"):
        study.branch(trace, 1, " so up." * 20)
    with pytest.raises(ForelensError, match="hook_attn_out"):
        study.branch(trace, 1, hooks=ablate(trace, 99))
    for step, replaced in (1, {}), (3, {1: " so so."}):
        with pytest.raises(ForelensError, match="does not keep"):
            study.branch(trace, step, hooks=ablate(trace, 1, sentences=2), replaced=replaced)
    with pytest.raises(ForelensError, match="no sentence 2"):
        study.branch(trace, 1, replaced={2: ""})
    opened = replace(trace, sentences=["<think> so up.", *trace.sentences[1:]])
    with pytest.raises(ForelensError, match="opens its reasoning"):
        study.branch(opened, 2, replaced={1: ""})
