from dataclasses import replace

import pytest

from tests.agents.gpu import RUNTIMES, Worker, software_seat


@pytest.fixture(scope="package", params=RUNTIMES)
def worker(request):
    # A card of its own: these tests need no quiet, and should not queue behind a real job.
    with Worker(replace(software_seat(request.param), card="the agent's tests")) as running:
        yield running
