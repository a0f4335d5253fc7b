"""Fold records that came from a file, mending each reference to something that is not there."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from forkcli.protocol import setups, wording
from forkcli.protocol.blocks import Block, result_block
from forkcli.protocol.records import MAIN, Born, Header, Message, Record, Switch, ToolEnd
from forkcli.protocol.session import Agent, Session

# Both end up in file names.
_AGENT_ID = re.compile(r"main|[0-9]{1,9}(\.[0-9]{1,9}){0,99}")
_SESSION_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class Mender:
    def __init__(self, header: Header, records: Iterable[Record]) -> None:
        self.session = Session()
        self.records: list[Record] = []
        self.faults: dict[str, None] = {}  # in order, each once
        self._keep(header if _SESSION_ID.fullmatch(header.id) else replace(header, id="recovered"))
        for record in records:
            try:
                if isinstance(record, Message):
                    self._keep(self._message(record))
                elif isinstance(record, Born):
                    self._keep(self._born(record))
                elif isinstance(record, ToolEnd) and not _well_formed([record.result]):
                    raise KeyError(record.call)
                elif not isinstance(record, Header):
                    self._keep(record)
            except KeyError:
                self.faults[f"an unusable {record.__struct_config__.tag} record"] = None
        self._agent(MAIN, "")
        if self.faults:
            self._drop_thinking()

    def _keep(self, record: Record) -> None:
        self.session.apply(record)
        self.records.append(record)

    def _setup(self, setup: str) -> str:
        if setup in self.session.setups:
            return setup
        self.faults["the settings are missing"] = None
        if setups.BLANK.id not in self.session.setups:
            self._keep(setups.BLANK)
        return setups.BLANK.id

    def _agent(self, name: str, setup: str, base: int | None = None) -> Agent:
        if name not in self.session.agents:
            self.faults[f"the birth of agent {name} is missing"] = None
            self._keep(self._born(Born(agent=name, parent=_parent_of(name), setup=setup, base=base)))
        return self.session.agents[name]

    def _born(self, born: Born) -> Born:
        if not _AGENT_ID.fullmatch(born.agent) or born.agent in self.session.agents:
            raise KeyError(born.agent)
        parent, base = _parent_of(born.agent), born.base
        head = self._agent(parent, born.setup).head if parent else None
        if base is not None and base not in self.session.messages:
            self.faults[f"message id {base} is missing"] = None
            base = head.id if head else None
        return replace(born, parent=parent, setup=self._setup(born.setup), base=base)

    def _message(self, message: Message) -> Message:
        if message.id in self.session.messages or not _well_formed(message.content):
            raise KeyError(message.id)
        agent = self._agent(message.agent, message.setup, message.parent)
        if message.setup not in self.session.setups:
            message = replace(message, setup=self._setup(message.setup))
        if message.parent is not None and message.parent not in self.session.messages:
            self.faults[f"message id {message.parent} is missing"] = None
            message = replace(message, parent=agent.head.id if agent.head else None)
        if message.kind in ("results", "handover"):
            message = replace(message, content=tuple(self._result(agent, block) for block in message.content))
        return message

    def _result(self, agent: Agent, block: Block) -> Block:
        """A result with no content stands for the one in its `tool_end` record."""
        if block["type"] != "tool_result" or "content" in block:
            return block
        if end := agent.ended_calls.get(block["tool_use_id"]):
            return end.result
        self.faults["a tool's result is missing"] = None
        return result_block(block["tool_use_id"], wording.LOST_RESULT, error=True)

    def _drop_thinking(self) -> None:
        """Thinking was signed for the history as it was before the damage."""
        for agent in self.session.agents.values():
            setup = setups.without_thinking(agent.setup)
            if setup.id not in self.session.setups:
                self._keep(setup)
            self._keep(Switch(agent=agent.id, setup=setup.id))


def _parent_of(agent: str) -> str | None:
    return None if agent == MAIN else agent.rpartition(".")[0] or MAIN


def _well_formed(content: Iterable[object]) -> bool:
    for block in content:
        if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
            return False
        if kind in ("text", "thinking"):
            fine = isinstance(block.get(kind), str)
        elif kind == "tool_use":
            fine = [type(block.get(key)) for key in ("id", "name", "input")] == [str, str, dict]
        elif kind == "tool_result":
            parts = block.get("content", "")
            fine = isinstance(block.get("tool_use_id"), str) and (
                isinstance(parts, str) or (isinstance(parts, list) and _well_formed(parts))
            )
        else:
            fine = True
        if not fine:
            return False
    return True
