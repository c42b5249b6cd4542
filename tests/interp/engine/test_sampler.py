"""Drawing tokens, against transformers' logits warpers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

from interp import ForelensError
from interp.engine.decoding.sampler import Draws, SamplingParams
from interp.stats.streams import stream

RULES = [
    SamplingParams(),
    SamplingParams(0.6),
    SamplingParams(0.6, top_p=0.95),
    SamplingParams(1.0, top_p=0.3),
    SamplingParams(1.4, top_k=20),
    SamplingParams(1.0, top_k=1),
    SamplingParams(0.8, top_p=0.8, top_k=400),
    SamplingParams(1.0, top_p=1.0, top_k=10**6),
]


def cursor(banned=(), choice=None):
    return SimpleNamespace(draw_number=0, banned=banned, choice=choice)


def draw_tokens(logits, rows, rule):
    draws = Draws(logits, rows, rule)
    return draws.picks(*draws.on_device)


def warped(logits, rule, banned=()):
    warpers = [
        transformers.SuppressTokensLogitsProcessor(list(banned)),
        transformers.TemperatureLogitsWarper(rule.temperature),
        *([transformers.TopKLogitsWarper(rule.top_k)] if rule.top_k else []),
        *([transformers.TopPLogitsWarper(rule.top_p)] if rule.top_p else []),
    ]
    return transformers.LogitsProcessorList(warpers)(None, logits.double()).softmax(-1)


def random_logits(rows, vocab=700):
    return torch.randn(rows, vocab, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_the_same_tokens_are_kept_as_in_transformers(rule):
    logits = random_logits(12, 3000) * torch.linspace(0.1, 6, 12)[:, None]  # flat to peaked
    kept = rule.truncate_((logits.double() / rule.temperature).softmax(-1))
    torch.testing.assert_close(kept / kept.sum(-1, keepdim=True), warped(logits, rule))


@pytest.mark.parametrize("rule", RULES[:5], ids=str)
def test_draws_follow_the_rule_and_logprobs_the_model(rule):
    logits = random_logits(1) * 0.7
    banned = tuple(logits[0].topk(2).indices.tolist())
    streams = [stream(number) for number in range(20_000)]
    [picks] = draw_tokens(logits.clone(), [(cursor(banned), streams)], rule)
    counts = np.bincount([pick.token for pick in picks], minlength=700)
    expected = warped(logits, rule, banned)[0].numpy() * len(streams)
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.001
    truth = logits[0].log_softmax(0)[[pick.token for pick in picks]]
    assert [pick.logprob for pick in picks] == pytest.approx(truth.tolist(), abs=1e-5)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_a_scaffolds_odds_are_those_at_which_its_word_is_drawn(rule):
    logits, streams = random_logits(8, 300) * 2, [stream(number) for number in range(400)]
    picks = draw_tokens(logits.clone(), [(cursor(choice=(1, 0, 7)), streams)] * 8, rule)
    expected = warped(logits, rule, banned=range(2, 300))[:, 1].tolist()
    assert [own[0].odds for own in picks] == pytest.approx(expected, abs=1e-6)
    tempered = logits.log_softmax(1)[:, [1, 0, 7]] / rule.temperature
    torch.testing.assert_close(torch.tensor([own[0].choice_logits for own in picks]), tempered)
    masses = logits.softmax(1)[:, [1, 0, 7]].sum(1).tolist()
    assert [own[0].choice_mass for own in picks] == pytest.approx(masses, rel=1e-4)
    rates = [np.mean([pick.token for pick in own]) for own in picks]
    assert rates == pytest.approx(expected, abs=0.07)


def test_a_draw_does_not_depend_on_the_other_rows():
    logits, rule = random_logits(6) * torch.linspace(0.1, 6, 6)[:, None], SamplingParams(0.7, 0.9)
    rows = [(cursor(), [stream(row, number) for number in range(5)]) for row in range(6)]
    together = draw_tokens(logits.clone(), rows, rule)
    for row, picks in enumerate(together):
        [alone] = draw_tokens(logits[[row]], [rows[row]], rule)
        assert [pick.token for pick in alone] == [pick.token for pick in picks]


@pytest.mark.parametrize("rule", RULES[:3], ids=str)
def test_logits_that_are_not_finite_are_an_error(rule):
    with pytest.raises(ForelensError, match="not finite"):
        draw_tokens(torch.full((1, 300), torch.nan), [(cursor(), [1])], rule)


@pytest.mark.parametrize(
    "bad", [{"temperature": 0}, {"top_p": 0}, {"top_p": 95}, {"top_k": 0}, {"top_k": 0.9}]
)
def test_a_rule_that_means_nothing_is_refused(bad):
    with pytest.raises(ForelensError, match=next(iter(bad))):
        SamplingParams(**bad)
