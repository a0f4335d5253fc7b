"""The real Hugging Face client against a hub on loopback."""

import asyncio
import hashlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest

from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.providers.local import LocalModel, fetch, resolve
from forkcli.providers.local.cache import cached_file
from forkcli.providers.local.convert import SOURCES

NAME = "local:owner/repo/model.gguf"
WEIGHTS = b"GGUF" + bytes(range(256)) * 400


class Hub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {"model.gguf": WEIGHTS}
        self.refusal = 0
        self.cut = False
        self.requests = 0


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def do_HEAD(self) -> bytes:
        self.server.requests += 1
        body = self.server.files.get(self.path.rpartition("/")[2], b"")
        self.send_response(self.server.refusal or (200 if body else 404))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()
        return body

    def do_GET(self) -> None:
        body = self.do_HEAD()
        self.wfile.write(body[:100] if self.server.cut else body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def hub(tiny_model: LocalModel, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    with Hub() as hub:
        for name in SOURCES:
            source = cached_file(str(tiny_model.repo), name)
            assert source
            hub.files[name] = b"damaged" if name == "model.safetensors" else source.read_bytes()
        url = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        # The client reads its environment once, on import.
        constants = huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 4096)
        monkeypatch.setattr(huggingface_hub.file_download.time, "sleep", lambda _: None)
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield hub
        hub.shutdown()


def quiet(label: str, done: int, total: int) -> None:
    pass


def leftovers(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.suffix in (".incomplete", ".partial", ".gguf")]


def test_a_download_reports_its_progress_and_happens_once(hub: Hub) -> None:
    model, seen = resolve(NAME), []
    assert not model.fetched()
    path = model.fetch(lambda *step: seen.append(step))
    assert path.read_bytes() == WEIGHTS
    assert seen[0] == ("Downloading model.gguf", 0, len(WEIGHTS))
    assert seen[-1] == ("Downloading model.gguf", len(WEIGHTS), len(WEIGHTS))
    requests = hub.requests
    assert (model.fetched(), model.fetch(quiet), hub.requests) == (True, path, requests)


def test_local_is_fetched_like_any_file_on_the_hub(hub: Hub) -> None:
    model = resolve("local")
    hub.files[model.file] = WEIGHTS
    assert model.fetch(quiet).read_bytes() == WEIGHTS
    assert model.fetched()


def test_two_at_once_both_get_the_whole_file(hub: Hub) -> None:
    with ThreadPoolExecutor() as pool:
        assert [path.read_bytes() for path in pool.map(resolve(NAME).fetch, [quiet, quiet])] == [WEIGHTS, WEIGHTS]


def test_an_unknown_file_is_bad_input(hub: Hub) -> None:
    with pytest.raises(BadInputError, match=r"has no other\.gguf in owner/repo"):
        resolve("local:owner/repo/other.gguf").fetch(quiet)


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_refusal_names_its_status(hub: Hub, status: int) -> None:
    hub.refusal = status
    with pytest.raises(ForkagentError, match=f"HTTP {status}"):
        resolve(NAME).fetch(quiet)
    assert not resolve(NAME).fetched()


def test_a_hub_that_is_down_is_a_sentence(hub: Hub) -> None:
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ForkagentError, match="Check the network"):
        resolve(NAME).fetch(quiet)


def test_a_broken_download_leaves_nothing_and_can_be_repeated(hub: Hub, tmp_path: Path) -> None:
    hub.cut = True
    with pytest.raises(ForkagentError, match=r"download of model\.gguf from owner/repo failed"):
        resolve(NAME).fetch(quiet)
    assert leftovers(tmp_path) == []
    hub.cut = False
    assert resolve(NAME).fetch(quiet).read_bytes() == WEIGHTS


@pytest.mark.parametrize("stop", [KeyboardInterrupt, InterruptedError])
def test_an_interrupted_download_leaves_nothing(hub: Hub, tmp_path: Path, stop: type[BaseException]) -> None:
    def interrupt(label: str, done: int, total: int) -> None:
        if done > total // 2:
            raise stop

    with pytest.raises(stop):
        resolve(NAME).fetch(interrupt)
    assert leftovers(tmp_path) == []
    assert resolve(NAME).fetch(quiet).read_bytes() == WEIGHTS


def test_a_cache_that_cannot_be_written_is_named(hub: Hub, tmp_path: Path) -> None:
    (tmp_path / "cache").touch()
    with pytest.raises(ForkagentError, match="cannot be saved in"):
        resolve(NAME).fetch(quiet)


def test_a_failed_conversion_leaves_no_model(hub: Hub, tmp_path: Path) -> None:
    with pytest.raises(ForkagentError, match="are damaged"):
        resolve("local:tiny").fetch(quiet)
    assert leftovers(tmp_path) == []


async def test_the_event_loop_runs_during_a_download_and_cancelling_stops_it(hub: Hub, tmp_path: Path) -> None:
    begun, go_on = threading.Event(), threading.Event()
    task = asyncio.create_task(fetch(NAME, lambda *_: (begun.set(), go_on.wait(30))))
    await asyncio.to_thread(begun.wait, 30)
    task.cancel()
    asyncio.get_running_loop().call_soon(go_on.set)
    await asyncio.wait([task])
    assert task.cancelled() and not resolve(NAME).fetched()
    await fetch(NAME)
    assert resolve(NAME).fetched()
