import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Desk

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def desk(tmp_path, monkeypatch, no_real_credentials):
    """A test that uses it fails if the API refused any request."""
    with Desk(tmp_path) as desk:
        for name, value in desk.env.items():
            monkeypatch.setenv(name, value)
        yield desk
    assert not desk.refusals
