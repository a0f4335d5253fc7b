"""A session's events as the protocol's session updates."""

from collections.abc import Callable
from pathlib import Path

from forkcli.frontends.acp import content
from forkcli.frontends.client import Client
from forkcli.frontends.terminal.screen.text import one_line
from forkcli.frontends.terminal.views.calls import subject
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import Block, Json, text_of
from forkcli.protocol.events import Delta, Note, RequestSent, Retrying, ToolOutput
from forkcli.protocol.records import MAIN, AgentStarted, Event, Mail, Message, Status, ToolEnd, ToolStart

SEPARATOR = "/"  # between a session's id and a child's
_OUTPUT_TAIL = 2000

Send = Callable[[str, Json], None]  # a session's id, and an update


class Updates:
    """With `subagents` each child is a session of its own. Without, it is one tool call of the top session."""

    def __init__(self, client: Client, send: Send, *, subagents: bool, notices: bool) -> None:
        self._client, self._session, self._send = client, client.session, send
        self._subagents, self._notices, self._folder = subagents, notices, Path(client.info.folder)
        self._announced: set[Agent] = set()
        self._states: dict[Agent, Json] = {}
        self._streamed: dict[str, str] = {}  # the text of each agent's reply so far
        self._outputs: dict[str, str] = {}  # by call

    def id_of(self, agent: Agent) -> str:
        """The session that shows it."""
        own = self._session.header.id
        return f"{own}{SEPARATOR}{agent.id}" if agent.parent and self._subagents else own

    def has_session(self, agent: Agent) -> bool:
        return self._subagents or not agent.parent

    def say(self, text: str) -> None:
        self._chunk(self._session.main, "agent_message_chunk", text)

    def replay(self) -> None:
        """The conversation that main goes on from, and the children that it forked."""
        self._replay(self._session.main, self._session.path(self._session.main))
        self._usage(self._session.main)
        if self._session.main.todo:
            self._plan(self._session.main)

    def resend_states(self) -> None:
        self._states.clear()
        for agent in self._session.agents.values():
            if agent in self._announced:
                self.update_state(agent)

    def resend_waiting(self) -> None:
        for agent in [each for each, state in self._states.items() if state["state"] == "requires_action"]:
            self.update_state(agent)

    def apply(self, event: Event) -> None:
        if isinstance(event, Note):
            self._note(event)
        elif isinstance(event, Mail) and {event.sender, event.to} <= self._session.agents.keys():
            self._mail(
                f"mail-{event.id}", self._session.agents[event.sender], self._session.agents[event.to], event.text
            )
        elif agent := self._session.agents.get(getattr(event, "agent", "")):
            self._announce(agent)
            if isinstance(event, Status | AgentStarted):
                self.update_state(agent)
                if not agent.live:
                    self._usage(self._session.main)
            elif self.has_session(agent):
                self._own(agent, event)
            elif isinstance(event, ToolStart) and agent.head:
                doing = (f"{call['name']} {subject(call)}" for call in agent.head.calls if call["id"] == event.call)
                self._update_call(agent, f"child-{agent.id}", content=content.output(next(doing, "")))

    def update_state(self, agent: Agent) -> None:
        if not agent.parent:
            return
        self._announce(agent)
        asking = any(agent.id in question.agents for question in self._client.questions.values())
        reason = {"done": "end_turn", "limit": "max_turn_requests", "failed": "error"}.get(agent.status, "cancelled")
        state = (
            {"state": "requires_action" if asking else "running"}
            if agent.live
            else {"state": "idle", "stopReason": reason}
        )
        if self._states.get(agent) == state:
            return
        self._states[agent] = state
        if self._subagents:
            self._usage(agent)
            self._to(agent.parent, "subagent_update", sessionId=self.id_of(agent), state=state)
        elif agent.live:
            self._update_call(agent, f"child-{agent.id}", status="in_progress")
        else:
            said = [content.prose(text) for text in (self._session.answer(agent), agent.last.reason) if text]
            status = "completed" if agent.status == "done" else "failed"
            self._update_call(agent, f"child-{agent.id}", status=status, content=said)

    def _own(self, agent: Agent, event: Event) -> None:
        match event:
            case RequestSent() | Retrying():
                if self._streamed.pop(agent.id, ""):
                    self._chunk(agent, "agent_message_chunk", "\n\n*That reply broke off, and starts again.*\n\n")
            case Delta(kind="text"):
                self._streamed[agent.id] = self._streamed.get(agent.id, "") + event.text
                self._chunk(agent, "agent_message_chunk", event.text)
            case Delta(kind="thinking"):
                self._chunk(agent, "agent_thought_chunk", event.text)
            case Message(kind="reply"):
                self._reply(agent, event)
                self._usage(agent)
            case ToolStart():
                self._update_call(agent, event.call, status="in_progress")
            case ToolOutput():
                tail = self._outputs[event.call] = (self._outputs.get(event.call, "") + event.text)[-_OUTPUT_TAIL:]
                self._update_call(agent, event.call, content=content.output(tail))
            case ToolEnd():
                self._outputs.pop(event.call, None)
                self._result(agent, event.result, content.diffs(event.diff, self._folder))
                if event.todo is not None:
                    self._plan(agent)

    def _replay(self, agent: Agent, messages: list[Message]) -> None:
        for message in messages:
            if message.kind == "prompt":
                self._chunk(agent, "user_message_chunk", text_of(message.content[:1]))
            elif message.kind == "reply":
                self._chunk(agent, "agent_thought_chunk", "".join(each.get("thinking", "") for each in message.content))
                self._reply(agent, message)
                for child in (each for call in message.calls for each in self._children(message.agent, call["id"])):
                    self._announce(child)
                    own = [each for each in self._session.path(child) if each.agent == child.id]
                    self._replay(child, own if self._subagents else [])
                    self.update_state(child)
            for block in message.content:
                if block["type"] == "tool_result":
                    self._result(agent, block, [])

    def _children(self, parent: str, call: str) -> list[Agent]:
        return self._session.batches.get((parent, call), [])

    def _reply(self, agent: Agent, reply: Message) -> None:
        if reply.text.startswith(streamed := self._streamed.pop(agent.id, "")):
            self._chunk(agent, "agent_message_chunk", reply.text[len(streamed) :])
        for call in reply.calls:
            self._to(
                agent, "tool_call", toolCallId=call["id"], status="pending", **content.described(call, self._folder)
            )

    def _result(self, agent: Agent, result: Block, diffs: list[Json]) -> None:
        call, failed = result["tool_use_id"], bool(result.get("is_error"))
        shown = diffs or content.output(text_of([result]))
        if self._subagents and (children := self._children(agent.id, call)) and not failed:
            shown = [{"type": "session", "sessionId": self.id_of(each)} for each in children if each in self._announced]
        self._update_call(agent, call, status="failed" if failed else "completed", content=shown)

    def _announce(self, agent: Agent) -> None:
        """Its ancestors first, since nothing may name a session before its parent has."""
        if not agent.parent or agent in self._announced:
            return
        self._announce(agent.parent)
        self._announced.add(agent)
        title = f"Child {agent.id}: {one_line(agent.start.task, 80)}"
        if self._subagents:
            self._to(
                agent.parent, "subagent_update", sessionId=self.id_of(agent), title=title, capabilities={"cancel": {}}
            )
            self._mail(f"task-{agent.id}", agent.parent, agent, agent.start.task)
        else:
            self._to(agent, "tool_call", toolCallId=f"child-{agent.id}", title=title, kind="think", status="pending")

    def _mail(self, name: str, sender: Agent, receiver: Agent, text: str) -> None:
        if self._subagents and text:
            self._announce(sender)
            self._announce(receiver)
            ends = {"senderSessionId": self.id_of(sender), "recipientSessionId": self.id_of(receiver)}
            self._to(receiver, "session_message", messageId=name, content=[content.text(text)], **ends)

    def _note(self, note: Note) -> None:
        if self._notices:
            self._to(self._session.main, "notice", severity=note.level, title=note.text)
        else:
            self.say(f"> {one_line(note.text, 2000)}\n\n")

    def _plan(self, agent: Agent) -> None:
        entries = [{"content": item.content, "status": item.status, "priority": "medium"} for item in agent.todo]
        self._to(agent, "plan", entries=entries)

    def _usage(self, agent: Agent) -> None:
        used = next((each.tokens for each in self._session.back_from(agent.head) if each.tokens), 0)
        cost = (self._session.bill if agent.id == MAIN else agent.tree_bill).cost_usd
        priced = {} if cost is None else {"cost": {"amount": round(cost, 8), "currency": "USD"}}
        self._to(agent, "usage_update", used=used, size=self._client.info.context_window, **priced)

    def _chunk(self, agent: Agent, kind: str, text: str) -> None:
        if text:
            self._to(agent, kind, content=content.text(text))

    def _update_call(self, agent: Agent, call: str, **fields: object) -> None:
        self._to(agent, "tool_call_update", toolCallId=call, **fields)

    def _to(self, agent: Agent, update: str, /, **fields: object) -> None:
        self._send(self.id_of(agent), {"sessionUpdate": update, **fields})
