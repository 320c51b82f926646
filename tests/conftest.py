"""Settings and fixtures that all tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _data_folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def corpus():
    """A folder of published packages' JSON files."""
    return _data_folder("WGFARM_CORPUS")


@pytest.fixture(scope="session")
def timing_tables():
    """A folder of exhaustive Kernel Tuner timings."""
    return _data_folder("WGFARM_TIMINGS")
