from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from forkcli.providers.local import Engine, LocalModel, resolve


@pytest.fixture(scope="session")
def tiny_model() -> LocalModel:
    model = resolve("local:tiny")
    model.fetch(lambda *_: None)
    return model


@pytest.fixture
async def engine(tiny_model: LocalModel, tmp_path: Path) -> AsyncIterator[Engine]:
    engine = await Engine.start(tiny_model, tmp_path)
    yield engine
    await engine.close()
