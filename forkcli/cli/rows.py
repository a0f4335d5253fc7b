"""A map's results: a JSON line for each item, written as it ends."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import Json
from forkcli.protocol.child_report import entry
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.records import MAIN, RESUMABLE, Event, Status, UserMap
from forkcli.protocol.session import Session
from forkcli.runtime import Chat
from forkcli.store import loading, private_file, resume_options


class Rows:
    """A file gets each row at once, so that a crash loses none, and is put in the items' order at the end."""

    def __init__(self, chat: Chat, file: BinaryIO | None, order: UserMap | None) -> None:
        self._session, self._file, self._order = chat.session, file, order

    @classmethod
    @contextlib.contextmanager
    def fresh(cls, chat: Chat, out: Path | None, *, as_json: bool, order: UserMap | None = None) -> Iterator[None]:
        out = None if str(out) == "-" else out
        if out:
            loading.refuse_to_overwrite(out)
        try:
            file = private_file.create(out) if out else None
        except OSError as error:
            raise BadInputError(f"{out} cannot be written: {error.strerror}.") from None
        if out:
            resume_options.remember(chat.session.header.id, out=os.fsencode(out.absolute()))
        rows = cls(chat, file, order)
        with file or contextlib.nullcontext():
            if file:
                rows._write_all(file)
            chat.kernel.journal.watch(rows._follow)
            try:
                yield
            finally:
                if file and file.seekable() and out and out.is_file():
                    file.seek(0)
                    file.truncate()
                    rows._write_all(file)
                elif not file and not as_json:
                    rows._write_all(sys.stdout.buffer)

    @classmethod
    def resumed(cls, chat: Chat, *, as_json: bool) -> contextlib.AbstractContextManager[None]:
        """For the map that this session can go on with, if there is one."""
        if not (order := chat.open_map):
            return contextlib.nullcontext()
        out = os.fsdecode(resume_options.recall(chat.session.header.id).out)
        return cls.fresh(chat, Path(out) if out else None, as_json=as_json, order=order)

    def _follow(self, event: Event) -> None:
        if isinstance(event, UserMap):
            self._order = event
        elif isinstance(event, Status) and self._file and self._order:
            agent = self._session.agents[event.agent]
            if agent.start.call == self._order.id and not agent.live and agent.status not in RESUMABLE:
                with contextlib.suppress(OSError):  # the write at the end reports it
                    self._write(self._file, [agent])

    def _write_all(self, file: BinaryIO) -> None:
        siblings = self._session.batches[MAIN, self._order.id] if self._order else []
        self._write(file, [agent for agent in siblings if not agent.live and agent.status != "interrupted"])

    def _write(self, file: BinaryIO, agents: list[Agent]) -> None:
        file.writelines(msgspec.json.encode(row(self._session, agent)) + b"\n" for agent in agents)
        file.flush()


def row(session: Session, agent: Agent) -> Json:
    cost = agent.tree_bill.cost_usd
    return {"item": agent.start.item, **entry(session, agent), "cost_usd": cost and round(cost, 8)}
