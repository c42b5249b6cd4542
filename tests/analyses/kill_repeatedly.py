"""Runs a study in forked children, killing 20 of them at random moments. Forking saves imports."""

import json
import os
import random
import signal
import sys
import time

import sae_lens  # noqa: F401

from analyses import Study
from analyses.work import worker  # noqa: F401

KILLS = 20


def attempt(folder, settings, seconds):
    """Whether the child finished before it was killed."""
    if not (child := os.fork()):
        try:
            Study(folder, **settings).run()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    deadline = time.monotonic() + seconds
    while not (status := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.005)
    code = os.waitstatus_to_exitcode(status[1])
    assert code in (0, -signal.SIGKILL), code
    return code == 0


def main(root, settings):
    Study(f"{root}/warm-up", **settings).run()
    start = time.monotonic()
    attempt(f"{root}/unbroken", settings, 600)
    whole, rng, kills, runs = time.monotonic() - start, random.Random(0), 0, 0
    while kills < KILLS:
        while not attempt(
            f"{root}/killed-{runs}", settings, rng.uniform(0, whole / 3) if kills < KILLS else 600
        ):
            kills += 1
        runs += 1


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
