import pytest

from tests.imports.samples import Imported, save


@pytest.fixture
def load(tmp_path):
    return lambda lines: Imported(save(tmp_path / "talk.jsonl", lines))
