import json

import numpy as np
import pytest

import cli
from analyses import Study, compare_runs


def test_two_seeds_of_the_draws_are_paired_on_one_split(tmp_path, small, finished, capsys):
    other = Study(tmp_path, **small, seed=1, split_seed=0)
    ours, theirs = other.traces("test"), Study(finished).traces("test")
    assert [t.prompt for t in ours] == [t.prompt for t in theirs]
    assert [t.response_ids for t in ours] != [t.response_ids for t in theirs]

    def rate(traces):
        return np.mean([np.mean([t.grade for t in traces if t.prompt == p.id]) for p in prompts])

    prompts = other.prompts("test")
    second = compare_runs(finished, tmp_path).iloc[1]
    assert second["shared_prompts"] == 5
    assert second["difference"] == pytest.approx(rate(ours) - rate(theirs))
    assert cli.main(["compare", str(finished), str(finished), "--json"]) == 0
    first, same = json.loads(capsys.readouterr().out)["runs"]
    assert first["difference"] is None and same["difference"] == 0
    assert cli.main(["compare", str(finished), str(tmp_path)]) == 0
    assert "paired by prompt" in capsys.readouterr().out
