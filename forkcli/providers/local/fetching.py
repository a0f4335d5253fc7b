"""Download a model without holding up the event loop."""

import asyncio
import threading
from concurrent.futures import Future

from forkcli.protocol.errors import ForkagentError
from forkcli.providers.local.catalog import is_local, resolve
from forkcli.providers.local.progress import Progress

_CLEAN_UP_SECONDS = 1.0


async def fetch(name: str, progress: Progress = lambda *_: None) -> None:
    """Fetch a local model that is not here yet. `progress` is called in another thread. Cancelling stops it."""
    if not is_local(name) or (model := resolve(name)).fetched():
        return
    cancelled, outcome = threading.Event(), Future[Exception | None]()

    def report(label: str, done: int, total: int) -> None:
        if cancelled.is_set():
            raise ForkagentError("The download was interrupted.")
        progress(label, done, total)

    def download() -> None:
        try:
            model.fetch(report)
        except Exception as error:
            outcome.set_result(error)
        else:
            outcome.set_result(None)

    # Not `asyncio.to_thread`: the process would wait at its exit for a connection that has stalled.
    threading.Thread(target=download, daemon=True).start()
    ended = asyncio.wrap_future(outcome)
    try:
        if error := await asyncio.shield(ended):
            raise error
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.wait([ended], timeout=_CLEAN_UP_SECONDS)
        raise
