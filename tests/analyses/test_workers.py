"""Two Ray workers on this machine, one of which is killed, against one process."""

import os
import signal

import psutil
import pytest
import ray

from analyses import Report, Study
from analyses.progress import Progress
from interp import ForelensError


class Assassin(Progress):
    """Kills one of this test's own workers once the first part has come back."""

    def __init__(self):
        self.killed, self.study = [], None

    def stage(self, name, total=None):
        def tick(_done):
            if name == "Sampling responses" and not self.killed:
                actor = self.study.crew.actors[0]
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
        assert study.run().data == Report(finished).data
        assert len(assassin.killed) == 1
        assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        with pytest.raises(ForelensError, match=r"^The prompt .* context of 512"):
            study.crew.prepare(
                study.settings.model_copy(update={"max_tokens": 600}),
                study.behavior,
                study.prompts("test"),
            )
    finally:
        ray.shutdown()
