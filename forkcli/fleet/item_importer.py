"""Copy one item's records into the job's session. Each worker numbered them alone, so they get new ids."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from forkcli.protocol.blocks import Block
from forkcli.protocol.records import (
    AgentStarted,
    Header,
    Mail,
    Message,
    Record,
    Setup,
    Snapshot,
    Status,
    ToolEnd,
    UserMap,
)
from forkcli.store.journal import Journal


class ItemImporter:
    def __init__(self, journal: Journal, number: int) -> None:
        self._journal, self._session = journal, journal.session
        self._own = re.compile(rf"{number}(\.[0-9]{{1,9}})*")
        self._messages: dict[int, int] = {}  # old id to new; messages of the shared history keep theirs
        self._mail: dict[int, int] = {}
        self.count = 0

    def add(self, record: Record) -> None:
        """Raises KeyError for a record that is not the item's own, or that names something which is not there."""
        self.count += 1
        if isinstance(record, Setup):
            self._journal.register(record)
            return
        if isinstance(record, Header | UserMap):
            raise KeyError(type(record).__name__)
        if not self._own.fullmatch(author := record.sender if isinstance(record, Mail) else record.agent):
            raise KeyError(author)
        self._journal.emit(self._renumbered(record))

    def _renumbered(self, record: Record) -> Record:
        match record:
            case Message():
                self._messages[record.id] = self._session.next_message_id
                return replace(
                    record,
                    id=self._messages[record.id],
                    parent=self._message(record.parent),
                    keep_from=self._message(record.keep_from),
                    takes=self._mail_ids(record.takes),
                    content=tuple(self._with_result(record.agent, block) for block in record.content),
                )
            case AgentStarted():
                return replace(record, base=self._message(record.base), keep_from=self._message(record.keep_from))
            case ToolEnd():
                return replace(record, takes=self._mail_ids(record.takes))
            case Snapshot():
                return replace(record, message=self._message(record.message))
            case Status():
                return replace(record, job=None)
            case Mail():
                self._mail[record.id] = next(reversed(self._session.mail), 0) + 1
                return replace(record, id=self._mail[record.id])
        return record

    def _message(self, old: int | None) -> int | None:
        return None if old is None else self._messages.get(old, old)

    def _mail_ids(self, old: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._mail[each] for each in old)

    def _with_result(self, agent: str, block: Block) -> Block:
        """A saved result with no content stands for the one in its `tool_end` record."""
        if block["type"] == "tool_result" and "content" not in block:
            return self._session.agents[agent].ended_calls[block["tool_use_id"]].result
        return block
