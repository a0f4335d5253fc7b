import pytest

from tests.fleet.support import Fleet, Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def fleet(desk, postgres):
    with Fleet(desk, postgres.new_database()) as fleet:
        yield fleet
