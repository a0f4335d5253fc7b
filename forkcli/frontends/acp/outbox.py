"""Updates on their way to the editor, in order. An editor that stalls holds up no agent."""

import asyncio
import contextlib
from collections import deque

import acp
from acp.schema import SessionNotification

from forkcli.protocol.blocks import Json


class Outbox:
    def __init__(self, editor: acp.Client) -> None:
        self._editor = editor
        self._waiting: deque[tuple[str, Json]] = deque()
        self._sending: asyncio.Task[None] | None = None

    def put(self, session: str, update: Json) -> None:
        last = self._waiting[-1][1] if self._waiting and self._waiting[-1][0] == session else {}
        same = last.get("sessionUpdate") == (kind := update["sessionUpdate"])
        if same and kind in ("agent_message_chunk", "agent_thought_chunk"):
            last["content"]["text"] += update["content"]["text"]
        elif same and kind == "tool_call_update" and last["toolCallId"] == update["toolCallId"]:
            last |= update
        else:
            self._waiting.append((session, update))
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sending:
            await asyncio.shield(self._sending)

    async def _send(self) -> None:
        with contextlib.suppress(ConnectionError):  # the editor has gone, and the session is about to close
            while self._waiting:
                session, update = self._waiting.popleft()
                checked = SessionNotification.model_validate({"sessionId": session, "update": update})
                await self._editor.session_update(session, checked.update)
