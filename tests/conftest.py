import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """Other people's data, read in place."""
    folder = os.environ.get("FORELENS_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FORELENS_DATA names no folder")
    return Path(folder)
