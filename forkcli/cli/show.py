"""`forkagent show`."""

from typing import TYPE_CHECKING

from forkcli.cli.common import flags
from forkcli.frontends.headless.output import print_json

if TYPE_CHECKING:
    pass
from forkcli.cli.common.sessions import load


def show(session: flags.Session = None, agent: flags.AgentId = "main", as_json: flags.Json = False) -> None:
    """Print the numbered messages and the tree of agents."""
    from forkcli.protocol.records import Status
    from forkcli.store.file import is_being_written

    path, saved = load(session)
    state, chosen = saved.session, saved.session.agent(agent)
    if (live := [each for each in state.agents.values() if each.live]) and not is_being_written(path):
        for each in live:
            state.apply(Status(agent=each.id, status="interrupted", time=saved.records[-1].time))
    if not as_json:
        from forkcli.frontends.terminal.views.show import show as draw

        return draw(state, chosen)
    messages = [
        {"n": number, "role": message.role, "kind": message.kind, "text": message.text}
        | (
            {"calls": [{"name": call["name"], "input": call["input"]} for call in message.calls]}
            if message.calls
            else {}
        )
        for number, message in enumerate(state.path(chosen), 1)
    ]
    agents = [
        {
            "id": each.id,
            "parent": each.start.parent,
            "status": each.status,
            "task": each.start.task if each.parent else state.header.title,
            "usage": each.bill.usage,
            "cost_usd": each.bill.cost_usd and round(each.bill.cost_usd, 8),
        }
        for each in state.main.subtree()
    ]
    return print_json({"id": state.header.id, "model": chosen.setup.model, "messages": messages, "agents": agents})
