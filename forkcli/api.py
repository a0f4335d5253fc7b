"""The Python API. Only the names in `__all__` are public; see docs/python.md."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from forkcli.config import Effort
from forkcli.frontends.client import Client
from forkcli.protocol import operations as ops
from forkcli.protocol.errors import BadInputError, ForkagentError
from forkcli.protocol.events import SessionInfo
from forkcli.protocol.records import Mode, State, WorkspaceKind
from forkcli.providers import local
from forkcli.runtime import Chat, Options, Runtime
from forkcli.store import index
from forkcli.tools.functions import function_tool

__all__ = ["BadInputError", "ForkagentError", "Result", "Session", "open_session"]


@dataclass(frozen=True)
class Result:
    """How one prompt ended. The usage and cost cover its whole tree."""

    status: State
    text: str
    error: str  # why, if the status is not "done"
    usage: dict[str, int]
    cost_usd: float | None  # None where the price is unknown
    denied: tuple[dict[str, Any], ...] = ()  # the calls that were not allowed


class Session:
    """Made by `open_session` or `fork`, and usable until the `async with` block ends."""

    def __init__(self, runtime: Runtime, chat: Chat) -> None:
        self._runtime, self._client = runtime, Client(chat)

    @property
    def path(self) -> Path | None:
        """Its file, from the first prompt on."""
        return self._client.path

    async def ask(self, prompt: str | None = None) -> Result:
        """Run a prompt to its end; with none, finish the work that was cut off. Cancelling it stops every agent."""
        client = self._client
        if client.busy or client.unanswered:
            raise BadInputError("This session is already at work. To run prompts side by side, fork it.")
        try:
            await client.send(ops.Continue() if prompt is None else ops.Prompt(prompt, attach=False))
            outcome = await client.send(ops.Wait())
        except asyncio.CancelledError:
            await client.send(ops.Interrupt(everything=True))
            await client.send(ops.Wait())
            raise
        usage, denied = msgspec.to_builtins((outcome.usage, outcome.denied))
        return Result(outcome.status, outcome.text, outcome.reason, usage, outcome.cost_usd, denied)

    def follow(self, listener: Callable[[dict[str, Any]], object]) -> Callable[[], None]:
        """Call `listener` with each event, as `--json` prints it, until the function returned is called."""

        def deliver(event: object) -> None:
            if not isinstance(event, SessionInfo):  # a copy, so that nothing a listener does can harm the session
                listener(msgspec.json.decode(msgspec.json.encode(event)) | {"seq": self._client.number})

        return self._client.listen(deliver)

    async def fork(self, at: int = -1, *, agent: str = "main", workspace: WorkspaceKind = "shared") -> "Session":
        """A new session from messages 1 to `at` of an agent's path. -1 is the last."""
        source = self._client.session
        at = at if source.agent(agent).head or at != -1 else 0
        return Session(self._runtime, await self._runtime.branch(source, at, agent, workspace=workspace))


@contextlib.asynccontextmanager
async def open_session(
    resume: str | os.PathLike[str] | None = None,
    *,
    tools: Iterable[Callable[..., object]] = (),
    builtin_tools: Iterable[str] | None = None,
    folder: str | os.PathLike[str] = ".",
    model: str | None = None,
    effort: Effort | None = None,
    mode: Mode | None = None,
    allow: Iterable[str] = (),
    deny: Iterable[str] = (),
    budget: float | None = None,
    max_depth: int | None = None,
    max_agents: int | None = None,
    max_turns: int | None = None,
    concurrency: int | None = None,
) -> AsyncIterator[Session]:
    """Open a new session, or resume one by its path or id. The options are those of the command line."""
    limits = {
        "budget": budget, "max_depth": max_depth, "max_agents": max_agents, "max_turns": max_turns,
        "concurrency": concurrency,
    }  # fmt: skip
    options = Options(
        folder=Path(folder),
        model=model,
        effort=effort,
        mode=mode,
        allow=tuple(allow),
        deny=(deny,) if isinstance(deny, str) else tuple(deny),
        limits={name: value for name, value in limits.items() if value is not None},
        builtin_tools=None if builtin_tools is None else frozenset(builtin_tools),
    )
    async with Runtime(options, list(map(function_tool, tools))) as runtime:
        runtime.fetch = local.fetch
        chat = await (runtime.new() if resume is None else runtime.resume(index.find(os.fspath(resume))))
        yield Session(runtime, chat)
