import os
import zlib
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import analyses
import interp
from tests import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
def toy_folder(request):
    """Trained once for each version of its recipe."""
    recipe = zlib.crc32(Path(tiny.__file__).read_bytes())
    folder = request.config.cache.mkdir(f"toy-{recipe}")
    return folder if (folder / "tokenizer.json").exists() else tiny.train_toy(folder)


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
def smollm():
    return interp.load_model("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")
