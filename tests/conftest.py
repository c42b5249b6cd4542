import os
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import analyses
import interp
from tests import agent, tiny

# Tiny models gain nothing from threads, and exact comparisons need the same count everywhere.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def data():
    """Other people's data, read in place."""
    folder = os.environ.get("FORELENS_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FORELENS_DATA names no folder")
    return Path(folder)


@pytest.fixture(scope="session")
def random_folder(tmp_path_factory):
    """A tiny random model of an architecture, saved as a user's would be."""

    @cache
    def build(architecture="llama", seed=0):
        tokenizer = tiny.byte_tokenizer()
        model = tiny.untrained(architecture, tokenizer, seed)
        return tiny.save(tmp_path_factory.mktemp(architecture), model, tokenizer)

    return build


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return shutil.copytree(tiny.TOY, tmp_path_factory.mktemp("models") / "toy")


@pytest.fixture(scope="session")
def toy_model(toy_folder):
    return interp.load_model(toy_folder, "cpu")


@pytest.fixture(scope="session")
def toy_behavior(tmp_path_factory):
    return tiny.write_toy_behavior(tmp_path_factory.mktemp("behavior"))


@pytest.fixture(scope="session")
def toy_study(tmp_path_factory, toy_model, toy_behavior):
    """Shared, so a test may add to it but not change its settings."""
    sizes = {"train": 60, "val": 15, "test": 30, "responses": 12, "rollouts": 40, "resampled": 30}
    return analyses.Study(
        tmp_path_factory.mktemp("study"),
        toy_model,
        toy_behavior,
        max_tokens=24,
        layers="all",
        **sizes,
    )


@pytest.fixture(scope="session")
def small(toy_folder, toy_behavior):
    """The settings of a whole study that takes seconds, in many parts."""
    sizes = {"train": 12, "val": 4, "test": 5, "responses": 4, "rollouts": 3, "max_tokens": 20}
    steering = {"candidates": 3, "multipliers": "0.5,1", "steer_responses": 2, "sweep_responses": 1}
    sources = {"model": str(toy_folder), "behavior": str(toy_behavior), "date": "2026-01-01"}
    return (
        sources
        | sizes
        | steering
        | {"layers": "1,2", "sae_layers": 2, "part_rows": 24, "pool": "last"}
    )


@pytest.fixture(scope="session")
def finished(tmp_path_factory, small):
    """That study, run without a break. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("finished")
    analyses.Study(folder, **small).run()
    return folder


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture(scope="session")
def agent_study(tmp_path_factory):
    """Shared, like `toy_study`."""
    folder = tmp_path_factory.mktemp("agent")
    sources = agent.save_agent(folder / "model"), agent.write_deleting(folder)
    sizes = {"train": 8, "val": 4, "test": 6, "responses": 6, "rollouts": 4, "layers": 1}
    return analyses.Study(folder / "run", *sources, max_tokens=40, candidates=2, **sizes)


@pytest.fixture(scope="session")
def smollm():
    return interp.load_model("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")
