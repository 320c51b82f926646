import pytest

from tests.farm.commands import Shell
from wgfarm import Farm
from wgfarm.store.database import Store


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path / "résultats #1 ?.db")
    yield opened
    opened.close()


@pytest.fixture
def farm(store):
    with Farm(store.path) as opened:
        yield opened


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path / "un dossier éloigné") as made:
        yield made
