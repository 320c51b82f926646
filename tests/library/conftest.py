import pytest

from tests.agents.gpu import RUNTIMES, Worker, software_seat


@pytest.fixture(scope="package", params=RUNTIMES)
def worker(request):
    with Worker(software_seat(request.param)) as running:
        yield running
