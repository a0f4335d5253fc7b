"""A place in a recording, and the ways to move it."""

from collections.abc import Callable

from forkcli.frontends.terminal.views.timeline import timeline
from forkcli.frontends.terminal.views.view import View
from forkcli.protocol.agent import Agent
from forkcli.protocol.records import MAIN, Event, Message, Record
from forkcli.protocol.session import Session

LONGEST_WAIT = 1.2  # seconds of the recording


class Playback:
    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self.whole = Session(records)
        self.clock = 0.0  # the time in the recording
        self._restart()

    @property
    def ended(self) -> bool:
        return self._next is None

    @property
    def number(self) -> int:
        """Of main's latest message."""
        session = self.view.session
        return session.numbers[session.main.head.id] if MAIN in session.agents and session.main.head else 0

    @property
    def total(self) -> int:
        return max((self.whole.numbers[m.id] for m in self.whole.messages.values() if m.agent == MAIN), default=0)

    def advance(self, seconds: float) -> None:
        """Play that much of the recording, where no wait counts for more than `LONGEST_WAIT`."""
        while self._next:
            self.clock = max(self.clock, self._next[0] - LONGEST_WAIT)
            wait = self._next[0] - self.clock
            if wait > seconds:
                self.clock += seconds
                return
            seconds -= wait
            self._play()

    def step(self) -> None:
        """Go to the next message of any agent."""
        self._play_until(lambda event: isinstance(event, Message) and event.kind != "handover")

    def seek(self, number: int) -> None:
        """Go to that message of main's. Scrollback cannot be taken back, so going back prints the message again."""
        if number > self.number:
            self._play_until(lambda _: self.number >= number)
            return
        self._restart()
        if number > 1:
            self._play_until(lambda _: self.number >= number - 1)
        self.view.transcript.discard()
        self.view.transcript.went_back(number)
        self._play_until(lambda _: self.number >= number)

    def place(self, agent: Agent) -> int | None:
        """The number of the agent's latest message, or None if its path was later rewound past that."""
        if agent.head is None:
            return 0
        kept = agent.head in self.whole.back_from(self.whole.agents[agent.id].head)
        return self.whole.numbers[agent.head.id] if kept else None

    def _restart(self) -> None:
        self.view = View(Session())
        self._events = timeline(self._records)
        self._next = next(self._events, None)
        self.clock = self._next[0] if self._next else 0.0

    def _play(self) -> Event:
        assert self._next
        (self.clock, event), self._next = self._next, next(self._events, None)
        self.view.session.apply(event)
        self.view.apply(event)
        return event

    def _play_until(self, reached: Callable[[Event], bool]) -> None:
        while self._next and not reached(self._play()):
            pass
