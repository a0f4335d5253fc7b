"""A front end's own copy of a session, kept up to date from its events."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from forkcli.protocol.connection import Connection
from forkcli.protocol.events import Listener, Note, QuestionAsked, QuestionClosed, SessionInfo
from forkcli.protocol.operations import Operation, Prompt
from forkcli.protocol.records import Event, Message
from forkcli.protocol.session import Session

R = TypeVar("R")


class Client:
    """A listener is called just after `session` has folded its event. One that fails disturbs no other."""

    info: SessionInfo

    def __init__(self, connection: Connection, *, remote: bool = False) -> None:
        self.remote = remote  # the session runs in another process, and goes on when this closes
        self._connection, self._subscription = connection, connection.subscribe()
        self.session = Session()
        self.questions: dict[int, QuestionAsked] = {}  # those that are open, in the order asked
        self.closing = False
        self.number = 0  # of the latest event
        self.unanswered: list[Operation[Any]] = []
        self._listeners: list[Listener] = []
        self._showing_notes = 0  # how many listeners do
        self._unheard: list[tuple[int, Note]] = []
        self.catch_up()
        self.following = asyncio.create_task(self._follow())  # ends when the session closes

    @property
    def path(self) -> Path | None:
        return Path(self.info.path) if self.info.path else None

    @property
    def busy(self) -> bool:
        working = self.session.main.live or any(rival.live for rival in self.session.rivals())
        return working or any(isinstance(each, Prompt) for each in self.unanswered)

    def send(self, operation: Operation[R]) -> "asyncio.Future[R]":
        """Whoever awaits the result finds the operation's events already folded."""

        def answered(_: object) -> None:
            self.unanswered.remove(operation)
            self.catch_up()

        self.unanswered.append(operation)
        (result := self._connection.send(operation)).add_done_callback(answered)
        return result

    def listen(self, listener: Listener, *, notes: bool = True) -> Callable[[], None]:
        """Until the returned function is called. With `notes`, it first gets those that nobody has shown yet."""
        self.catch_up()
        latest = self.number
        while notes and self._unheard:
            self.number, note = self._unheard.pop(0)
            listener(note)
        self.number = latest
        self._listeners.append(listener)
        self._showing_notes += int(notes)

        def stop() -> None:
            self.catch_up()
            self._listeners.remove(listener)
            self._showing_notes -= int(notes)

        return stop

    def catch_up(self) -> None:
        for self.number, event in self._subscription.take():  # noqa: B020
            self._fold(event)
            for listener in tuple(self._listeners):
                try:
                    listener(event)
                except Exception as error:
                    asyncio.get_running_loop().call_exception_handler(
                        {"message": "A listener failed.", "exception": error}
                    )

    async def close(self) -> None:
        self.closing = True
        try:
            await self._connection.close()
        finally:
            self.catch_up()
            self._subscription.close()
            self.following.cancel()

    async def _follow(self) -> None:
        while await self._subscription.wait():
            self.catch_up()

    def _fold(self, event: Event) -> None:
        match event:
            case SessionInfo():
                self.info = event
            case QuestionAsked():
                self.questions[event.id] = event
            case QuestionClosed():
                self.questions.pop(event.id, None)
            case Note() if not self._showing_notes:
                self._unheard.append((self.number, event))
            case Message(kind="prompt") if self.remote:
                self._unheard.clear()  # whoever typed it has seen those
                self.session.apply(event)
            case _:
                self.session.apply(event)
