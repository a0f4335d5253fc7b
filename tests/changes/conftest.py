import pytest

from tests.changes.story import LINES


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write({"a.txt": LINES, "other.txt": "old\n"})
    desk.commit_all()
    desk.git("config", "user.name", "The User")
    desk.git("config", "user.email", "user@example.com")
