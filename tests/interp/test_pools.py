from dataclasses import replace

import numpy as np
import pytest
import torch

from interp.errors import ForelensError
from interp.pools import POOLS, Seen
from interp.probing.fit import fit_probe
from interp.probing.probes import Probe
from interp.setup import Setup
from interp.store.tensor_files import load_tensors, save_tensors
from interp.text.chat import Decoding
from interp.text.prompt import Scaffold
from tests.planted import PREDICTION_AXIS, from_tensors, planted

TRAIN, TEST = planted(0), planted(1, prompts=4)


def test_the_running_mean_covers_a_responses_sentences_even_those_not_selected():
    ends = TEST.layer(1).unflatten(0, (-1, 5))
    assert torch.equal(TEST.pooled("running").where(step=0).layer(1), ends[:, 0])
    late = TEST.where(part="reasoning").where(part="late").pooled("running")
    torch.testing.assert_close(late.layer(1), ends[:, 1:4].mean(dim=1))
    both = torch.cat([ends[:, 3], late.layer(1)], dim=1)
    torch.testing.assert_close(late.pooled("both").layer(1), both)


def test_a_pool_refuses_responses_with_steps_missing():
    gappy = TEST.where(step=[0, 2])
    with pytest.raises(ForelensError, match="every step"):
        from_tensors(gappy.rows, {1: gappy.layer(1)}).pooled("running").layer(1)


@pytest.mark.parametrize("pool", POOLS)
def test_a_probe_reads_a_response_being_written_as_it_reads_a_stored_one(pool):
    probe = fit_probe(TRAIN.pooled(pool), 1, val=TEST)
    first, *later = TEST.layer(1)[:5]
    prefixes = [Seen(first)]
    for residual in later:
        prefixes.append(prefixes[-1].after(residual))
    np.testing.assert_allclose(
        probe(torch.stack(list(map(POOLS[pool], prefixes)))), probe.predict(TEST)[:5], atol=1e-6
    )
    assert probe.direction.argmax() == PREDICTION_AXIS


def test_a_probe_file_keeps_its_pool_and_setup_and_format_1_reads_the_last_token(tmp_path):
    scaffold, decoding = Scaffold("Well,", " So:", (" yes", " no")), Decoding(0.6, 99)
    setup = Setup(model="some/model", system="Be brief.", scaffold=scaffold, decoding=decoding)
    probe, path = replace(fit_probe(TRAIN.pooled("running"), 1), setup=setup), tmp_path / "probe"
    probe.save(path)
    loaded = Probe.load(path)
    assert (loaded.pool, loaded.setup, loaded.digest) == ("running", setup, probe.digest)

    weights, saved = load_tensors(path, "probe")
    del saved["pool"], saved["setup"]
    save_tensors(path, "probe", weights, saved)
    old = Probe.load(path)
    assert (old.pool, old.setup) == ("last", None)
    assert old.digest != probe.digest
