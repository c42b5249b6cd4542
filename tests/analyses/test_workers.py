"""Two Ray workers on this machine, one of which is killed, against one process."""

import json
import os
import signal
from functools import partial

import psutil
import pytest
import ray
import torch

from analyses import Report, Study, import_trajectories
from analyses.settings import Hardware, Settings
from analyses.work import cluster, ray_resources
from interp import ForelensError
from interp.progress import Progress
from tests.findings import assert_same_findings


class Assassin(Progress):
    """Kills one of this test's own workers once the first response has come back."""

    def __init__(self):
        self.killed, self.study = [], None

    def stage(self, name, total=None):
        def tick(_done):
            if name == "Sampling responses" and not self.killed:
                actor = self.study.work.workers.actors[0]
                self.killed.append(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))
                os.kill(self.killed[0], signal.SIGKILL)

        return tick


def test_two_workers_and_a_kill_give_the_results_of_one_process(tmp_path, small, finished):
    assassin = Assassin()
    try:
        assassin.study = study = Study(tmp_path / "run", workers=2, progress=assassin, **small)
        listening = {
            link.laddr.ip
            for child in psutil.Process().children(recursive=True)
            for link in child.net_connections()
            if link.status == psutil.CONN_LISTEN
        }
        assert_same_findings(study.run(), Report(finished))
        assert len(assassin.killed) == 1
        assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        with pytest.raises(ForelensError, match=r"^The prompt .* context of 512"):
            study.work.workers.prepare(
                study.settings.model_copy(update={"max_tokens": 600}),
                study.work.grading.behavior,
                study.prompts("test"),
            )
    finally:
        ray.shutdown()


@pytest.fixture(scope="module")
def one_gpu():
    """A cluster that the user has joined. Ray counts its GPU, and never looks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray, "init", partial(ray.init, num_cpus=2, num_gpus=1))
        cluster._connect(None)
    yield
    ray.shutdown()


def test_too_few_gpus_are_reported_and_not_waited_for_for_ever(one_gpu, monkeypatch):
    monkeypatch.setattr(ray_resources, "_SECONDS_BEFORE_A_NOTE", 0.1)
    monkeypatch.setattr(ray_resources, "_MINUTES_OF_PATIENCE", 0.01)
    notes = []
    with pytest.raises(ForelensError, match=r"1 of 1 workers have not started\. Each needs 2 GPUs"):
        cluster.RayWorkers(Settings(), Hardware(workers=1, worker_gpus=2), notes.append)
    assert "Waiting up to" in notes[0]


def test_a_worker_on_this_machine_gives_its_gpu_back(one_gpu):
    workers = cluster.RayWorkers(Settings(), Hardware(workers=1))
    [actor] = workers.actors
    ray.get(actor.__ray_call__.remote(lambda own: setattr(own, "worker", "loaded")))
    workers.free_local_gpus()
    assert ray.get(actor.__ray_call__.remote(lambda own: own.worker is None))
    assert workers.share.gpus == 1


def test_a_worker_reads_an_imported_run_even_after_giving_its_gpu_back(
    one_gpu, toy_folder, tmp_path
):
    response = {"response": "Hm. No.", "sentences": ["Hm.", "No."]}
    shared = {
        "base_behavior_probability": 0.5,
        "responses": [response | {"per_sentence_probabilities": [0.5, 0.5, 0.0]}],
    }
    prompts = [shared | {"input_prompt": f"{letter * 9}<think>"} for letter in "abcdefghij"]
    (file := tmp_path / "outputs.json").write_text(json.dumps(prompts))
    here, there = (
        Study(import_trajectories(file, tmp_path / name, "sycophancy").path, toy_folder, **hardware)
        for name, hardware in (("here", {}), ("there", {"workers": 1}))
    )
    for layer in 1, 2:
        found, truth = (one.activations("test", [layer]).layer(layer) for one in (there, here))
        torch.testing.assert_close(found, truth)
        there.work.crew.free_gpus()


def test_an_autoscaling_cluster_with_no_gpu_node_up(monkeypatch):
    def share(limits, **asked):
        state = ray._private.state.state
        monkeypatch.setattr(state, "get_max_resources_from_cluster_config", lambda: limits)
        return ray_resources.share_of_each(Hardware(workers=4, **asked), False, notes.append)

    notes = []
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 8})
    monkeypatch.setattr(ray, "nodes", lambda: [{"Resources": {"CPU": 8}}])
    assert share({"GPU": 8}).gpus == share(None, device="cuda").gpus == 1
    assert share({"GPU": 8}, device="cpu").gpus == share({"CPU": 64}).gpus == 0 and not notes
    assert share(None).gpus == 0 and "--worker-gpus 1" in notes[0]
    with pytest.raises(ForelensError, match="need 4 GPUs, and the cluster can have at most 2"):
        share({"GPU": 2})
