"""An agent's history as the body of a Messages request: what its model would be sent next, without cache markers."""

import msgspec

from forkcli import config
from forkcli.model.catalog import spec_of
from forkcli.model.history import Histories
from forkcli.protocol import wording
from forkcli.protocol.agent import Agent
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.session import Session

MAX_TOKENS = 16_000  # low enough that the SDKs send it without streaming


def render(session: Session, agent: Agent) -> str:
    history = Histories(session).of(agent.head, agent.setup).with_stubs(wording.LOST_RESULT)
    root, *messages = reversed(list(history.backwards()))
    if not messages:
        raise BadInputError(f"Agent {agent.id} has no messages, and a request needs one.")
    model = agent.setup.model if spec_of(agent.setup.model).claude else config.DEFAULT_MODEL
    body = {
        "model": model,
        "max_tokens": MAX_TOKENS,
        **msgspec.json.decode(root.encoded),
        "messages": [msgspec.Raw(message.encoded) for message in messages],
    }
    return msgspec.json.format(msgspec.json.encode(body)).decode() + "\n"
