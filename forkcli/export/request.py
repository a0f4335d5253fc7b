"""An agent's history as the body of a Messages request: what its model would be sent next, without cache markers."""

import msgspec

from forkcli import config
from forkcli.protocol import wording
from forkcli.protocol.agent import Agent
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.session import Session
from forkcli.providers.anthropic.catalog import is_claude
from forkcli.providers.anthropic.request import ENCODING
from forkcli.providers.history import Histories

MAX_TOKENS = 16_000  # low enough that the SDKs send it without streaming


def render(session: Session, agent: Agent) -> str:
    history = Histories(session, lambda _: ENCODING).of(agent.head, agent.setup).with_stubs(wording.LOST_RESULT)
    root, *messages = reversed(list(history.backwards()))
    if not messages:
        raise BadInputError(f"Agent {agent.id} has no messages, and a request needs one.")
    model = agent.setup.model if is_claude(agent.setup.model) else config.DEFAULT_MODEL
    body = {
        "model": model,
        "max_tokens": MAX_TOKENS,
        **msgspec.json.decode(root.encoded),
        "messages": [msgspec.Raw(message.encoded) for message in messages],
    }
    return msgspec.json.format(msgspec.json.encode(body)).decode() + "\n"
