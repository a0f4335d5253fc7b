import pytest

from tests.store.importers.samples import Imported, save


@pytest.fixture
def load(tmp_path):
    return lambda lines: Imported(save(tmp_path / "talk.jsonl", lines))
