"""A child as its parent, and a map's output, are told of it."""

import msgspec

from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import Json
from forkcli.protocol.session import Session


def entry(session: Session, child: Agent) -> Json:
    last = child.last
    written = "" if child.live else "\n\n".join(filter(None, [session.answer(child), last.partial]))
    message = f"{written}\n\n[{last.reason}]" if written and last.reason else written or last.reason
    extras = {
        "files": list(last.files or sorted(child.changed)),
        "commits": list(last.commits),
        "conflicts": list(last.conflicts),
        "check": not child.live and last.check and msgspec.to_builtins(last.check),
    }
    unmerged = {"merged": False} if child.unmerged and not child.live else {}
    return (
        {"id": child.id, "status": child.status, "message": message} | {k: v for k, v in extras.items() if v} | unmerged
    )
