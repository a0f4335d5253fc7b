"""The child that the user has picked out in the tree."""

from forkcli.frontends.terminal.views import tree
from forkcli.frontends.terminal.views.view import View
from forkcli.protocol.agent import Agent
from forkcli.protocol.records import MAIN


class Selection:
    def __init__(self) -> None:
        self.agent: Agent | None = None
        self._live = False  # it was picked in the live area

    def current(self, view: View) -> Agent | None:
        """The selection ends when its tree moves into scrollback."""
        if self.agent and self._live and not view.shows(self.agent):
            self.agent = None
        return self.agent

    def move(self, view: View, step: int) -> None:
        """Go up or down among the children that are live or, if there are none, all. Above the first is nobody."""
        agents = tree.everyone(view.roots)
        if not agents or (self.agent and self.agent not in agents):
            agents = tree.everyone(view.session.main.children) if MAIN in view.session.agents else []
        place = agents.index(self.agent) + step if self.agent in agents else min(step, 0)
        self.agent = agents[min(place, len(agents) - 1)] if agents and place >= 0 else None
        self._live = self.agent is not None and view.shows(self.agent)
