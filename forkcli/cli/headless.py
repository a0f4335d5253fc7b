"""Work that runs to its end with no prompt: progress on stderr, and answers or JSON on stdout."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from forkcli.cli import launch
from forkcli.cli.flags import ModelFlags
from forkcli.cli.output import handle, print_json, say
from forkcli.cli.rows import Rows
from forkcli.frontends.terminal.screen.outlet import Outlet
from forkcli.frontends.terminal.screen.text import printable
from forkcli.protocol.errors import INTERRUPTED
from forkcli.protocol.events import Note
from forkcli.protocol.records import Event
from forkcli.runtime import Chat, Outcome, Runtime


async def run(flags: ModelFlags, prompt: str | None, path: Path | None, *, typed: bool, as_json: bool) -> int:
    async with launch.runtime_for(launch.options_from(flags)) as runtime:
        chat = await (runtime.resume(path) if path else runtime.new())
        if prompt is None and not chat.unfinished:
            say("Nothing in this session was cut off. Give a prompt to go on with it.")
        order = chat.open_map if prompt is None else None
        with Rows.resumed(chat, as_json=as_json) if order else contextlib.nullcontext():
            start = chat.go_on if prompt is None else lambda: chat.say(prompt, attach=typed)
            outcomes = await attend(runtime, [chat], start, as_json=as_json)
    return report(outcomes, as_json=as_json, answers=order is None)


async def attend(
    runtime: Runtime, chats: list[Chat], start: Callable[[], object], *, as_json: bool, banner: bool = True
) -> list[Outcome]:
    """Start the work and show it until it has ended. A signal stops it, and its outcome is still reported."""

    def interrupt() -> None:
        for chat in chats:
            chat.interrupt(everything=True)

    if banner:
        say(chats[0].banner)
    async with contextlib.AsyncExitStack() as stack:
        if as_json:
            # Once nobody reads the events, no more is spent on them.
            events = await stack.enter_async_context(Outlet(sys.stdout, on_closed=interrupt))
            notes = await stack.enter_async_context(Outlet(sys.stderr))
            for chat in chats:
                stack.callback(chat.listen(_json_lines(chat, events, notes)))
        else:
            from forkcli.frontends.terminal.watch import watch

            await stack.enter_async_context(watch(chats, runtime.approvals))
        start()
        outcomes = asyncio.gather(*(chat.settled() for chat in chats))
        try:
            return await asyncio.shield(outcomes)
        except asyncio.CancelledError:
            interrupt()
            return await outcomes


def report(outcomes: Sequence[Outcome], *, as_json: bool, answers: bool = True, titles: Sequence[str] = ()) -> int:
    for number, outcome in enumerate(outcomes):
        if as_json:
            print_json(result_event(outcome))
        elif answers and outcome.text:
            from forkcli.frontends.terminal.watch import print_answer

            if len(outcomes) > 1:
                say(f"\n── {titles[number]}")
            print_answer(outcome.text)
        if outcome.status != "done":
            hint = f" Go on with: forkagent run --resume {handle(outcome.session)}" if outcome.session else ""
            say(f"forkagent: {outcome.status}: {outcome.reason}{hint}")
    if any(outcome.status == "interrupted" for outcome in outcomes):
        return INTERRUPTED
    return int(any(outcome.status != "done" for outcome in outcomes))


def result_event(outcome: Outcome) -> dict[str, object]:
    return {
        "type": "result",
        "status": outcome.status,
        "text": outcome.text,
        "session": outcome.session and str(outcome.session),
        "cost_usd": outcome.cost_usd,
        "usage": outcome.usage,
    } | ({"error": outcome.reason} if outcome.reason else {})


def _json_lines(chat: Chat, events: Outlet, notes: Outlet) -> Callable[[Event], None]:
    ending = b',"session_id":%s}\n' % msgspec.json.encode(chat.session.header.id)

    def listener(event: Event) -> None:
        events.write(msgspec.json.encode(event)[:-1] + ending)
        if isinstance(event, Note):
            notes.write(f"{printable(event.text)}\n".encode(errors="replace"))

    return listener
