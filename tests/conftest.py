import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from forkcli.sandbox import bubblewrap
from tests.support import Desk

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """A test that needs a missing program is skipped, except in CI, which installs them all."""
    for program in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not (bubblewrap.works() if program == "bwrap" else shutil.which(program)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a working {program}")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "FORKAGENT_DATABASE"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def desk(tmp_path, monkeypatch, no_real_credentials):
    """A test that uses it fails if the API refused any request."""
    with Desk(tmp_path) as desk:
        for name, value in desk.env.items():
            monkeypatch.setenv(name, value)
        yield desk
    assert not desk.refusals
