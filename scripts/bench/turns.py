"""Whether a turn costs more in a long session: `.venv/bin/python -m scripts.bench.turns`."""

import asyncio
import os
import statistics
import tempfile
import time

from forkcli.protocol.events import PromptCounted, RequestSent
from tests.support import Desk, Reply

TURNS, SAMPLE = 1000, 50


async def measure(desk: Desk) -> None:
    """CPU time of the event loop's thread, split at the moments that a request leaves and its answer begins."""

    def model(request):
        request.body = {"model": request.body["model"], "stream": True}  # or this process would keep every body
        more = len(desk.api.requests) <= TURNS
        return Reply("A few words of progress. " * 8, calls=[("calculate", {"expression": "6 * 7"})] if more else [])

    desk.api.model, marks = model, []
    async with desk.chat(max_turns=TURNS + 1, budget=1000) as chat:
        chat.listen(lambda event: isinstance(event, RequestSent | PromptCounted) and marks.append(time.thread_time()))
        chat.say("Work.")
        assert (await chat.settled()).status == "done"
    asked, counted = marks[::2], marks[1::2]
    for first in (1, TURNS - SAMPLE):
        turns = range(first, first + SAMPLE)
        sending = statistics.median(counted[turn] - asked[turn] for turn in turns)
        rest = statistics.median(asked[turn + 1] - counted[turn] for turn in turns)
        print(
            f"turns {first + 1} to {first + SAMPLE}: {sending * 1000:.2f} ms to send, {rest * 1000:.2f} ms for all else"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Desk(root, judge=False, prefill=0) as scratch:
        os.environ.update(scratch.env)
        asyncio.run(measure(scratch))
