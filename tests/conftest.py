import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of open ICU data, which the repository does not hold."""
    if not (folder := os.environ.get("OOD_ICU_TEST_DATA")):
        pytest.skip("set OOD_ICU_TEST_DATA to a folder of the open ICU data")
    return Path(folder).resolve()
