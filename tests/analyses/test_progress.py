"""Cuts, the time left, and lines in a log."""

import time
from collections import Counter

import numpy as np
import pytest

from analyses import Study
from analyses.run.cuts import choose_cuts
from analyses.settings import Settings
from analyses.terminal import bars
from analyses.work.token_count import TokenCount
from interp import Trace
from interp.progress import Progress


def long_trace(response):
    ends = list(range(5, 170, 5))
    known = {"prompt_ids": [0], "response_ids": [1] * ends[-1], "sentences": ["x"] * len(ends)}
    outcome = {"answer": "", "ended": "end", "tokens_spent": 0}
    return Trace(prompt="p", response=response, ends=ends, answer_start=150, **known, **outcome)


def test_cuts_are_spread_over_the_parts_and_more_only_add():
    traces = [long_trace(number) for number in range(40)]
    few, more = (
        choose_cuts(traces, Settings(cuts=count, trajectory_cuts="all")) for count in (3, 8)
    )
    assert [len(few[t.key]) for t in traces] == [33, 32, 32, 32] + [3] * 36
    for trace in traces[4:]:
        assert [trace.parts[step] for step in few[trace.key]] == ["early", "middle", "late"]
        assert set(Counter(trace.parts[step] for step in more[trace.key]).values()) == {2}
        assert set(few[trace.key]) < set(more[trace.key])
    assert len({step for trace in traces[4:] for step in few[trace.key]}) > 24


def test_fewer_cuts_use_fewer_of_the_same_rollouts(copied, finished):
    whole, some = (Study(copied, cuts=n).activations("test").rows for n in ("all", 1))
    measured = (some["count"] > 1) & (some["step"] > 0)
    per_response = some[measured].groupby("prompt").size()
    assert sorted(per_response)[:4] == [1] * 4 and per_response.max() > 1
    assert some["total"][measured].equals(whole["total"][measured])


@pytest.mark.parametrize("batch", [32, 400])
def test_the_tokens_to_come_are_foreseen_under_long_tails(batch):
    lengths = np.random.default_rng(0).lognormal(6, 0.6, 400).astype(int).tolist()
    count, waiting, running, guesses = TokenCount(400, None), lengths[::-1], [], []
    while waiting or running:
        running += [[waiting.pop(), 0] for _ in range(min(len(waiting), batch - len(running)))]
        count.done += len(running)
        for row in running:
            row[1] += 1
            if row[0] == row[1]:
                count.finished_rows, count.finished_tokens = (
                    count.finished_rows + 1,
                    count.finished_tokens + row[0],
                )
        running = [row for row in running if row[1] < row[0]]
        guesses += [count.expected / sum(lengths)] if count.expected else []
    assert min(guesses) > 0.7 and max(guesses) < 1.4 and guesses[-1] == pytest.approx(1)


def test_forced_answers_and_branches_are_foreseen(small, tmp_path):
    class Recording(Progress):
        def stage(self, name, total=None):
            seen[name] = self.own = []
            return super().stage(name, total)

        def tokens(self, done, expected):
            self.own.append((done, expected))

    seen = {}
    study = Study(tmp_path, **small | {"train": 40}, batch_rows=8, progress=Recording())
    study.branch(study.traces("train")[0], 3, rollouts=40)
    for name in "Sampling responses", "Branching":
        (_, halfway), (total, _) = seen[name][len(seen[name]) // 2], seen[name][-1]
        assert halfway == pytest.approx(total, rel=0.12), name


def test_a_log_gets_lines_while_nothing_finishes(monkeypatch, capsys):
    monkeypatch.setattr(bars, "SECONDS_BETWEEN_LINES", 0.01)
    shown, seen = bars.Bars(), ""
    shown.stage("Sampling", 10)
    shown.tokens(500, 2000)
    while "500 tokens" not in seen:
        time.sleep(0.01)
        seen += capsys.readouterr().err
    shown.close()
    stage = bars.Stage("Sampling", 10, started=0, done=1, tokens=500, expected_tokens=2000)
    assert stage.status(20) == "1 of 10, 500 tokens at 25 a second, about 0:01:00 left"
