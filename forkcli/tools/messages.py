"""The tools by which agents talk: send, receive and barrier."""

from typing import Annotated

from msgspec import Meta

from forkcli.kernel.mail import Mailboxes
from forkcli.kernel.tool import Arguments, Call, Phase, Result, Tool

SEND = """\
Send a message to an agent or a channel. An agent gets it at its next step; a child that has ended is revived by it, \
with all that it knew. A channel is a queue that any agent can receive from, and sending waits while it is full."""
RECEIVE = "Wait for the next message on a channel, or for your own next mail."
BARRIER = "Wait until that many agents have called barrier with this name."


class SendArguments(Arguments):
    to: Annotated[str | int, Meta(description='An agent id, "parent", or "#channel"')]
    message: str = ""
    size: Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="Of a new channel; 16 by default")] = None
    close: Annotated[bool, Meta(description="Close the channel after this message, which may then be empty")] = False


class ReceiveArguments(Arguments):
    channel: Annotated[str | None, Meta(description='"#name"; by default, your own mail')] = None
    timeout_s: Annotated[float, Meta(ge=0, le=86_400)] | None = None


class BarrierArguments(Arguments):
    name: str
    parties: Annotated[int, Meta(ge=1)]


def message_tools(mailboxes: Mailboxes) -> list[Tool]:
    async def send(call: Call, given: SendArguments) -> Result:
        return await mailboxes.send(call, str(given.to).strip(), given.message, given.size, given.close)

    async def receive(call: Call, given: ReceiveArguments) -> Result:
        return await mailboxes.receive(call.agent, given.channel, given.timeout_s)

    async def barrier(call: Call, given: BarrierArguments) -> Result:
        return await mailboxes.barrier(call, given.name, given.parties)

    return [
        Tool("send", SEND, SendArguments, send, repeatable=True),
        Tool("receive", RECEIVE, ReceiveArguments, receive, phase=Phase.LAST, repeatable=True),
        Tool("barrier", BARRIER, BarrierArguments, barrier, phase=Phase.LAST, repeatable=True),
    ]
