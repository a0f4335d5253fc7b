"""The agent loop. Each step follows from the saved messages alone, so running and resuming are the same code."""

from dataclasses import dataclass

from forkcli.kernel.keepalive import KeepAlive
from forkcli.kernel.mail import Post
from forkcli.kernel.maps import Maps
from forkcli.kernel.model_turns import ModelTurns
from forkcli.kernel.rounds import Rounds, open_calls
from forkcli.kernel.site import Site
from forkcli.kernel.stages import Stages
from forkcli.kernel.table import RESUMABLE, Table
from forkcli.protocol.agent import Agent
from forkcli.protocol.records import Status
from forkcli.protocol.session import Session


@dataclass
class Loop:
    session: Session
    table: Table
    turns: ModelTurns
    rounds: Rounds
    post: Post
    stages: Stages
    maps: Maps
    site: Site
    keep_alive: KeepAlive

    async def run(self, agent: Agent, resume: bool) -> Status:
        async with self.site.occupied_by(agent):
            if resume and (beaten := self.site.races.lost(agent)):
                return beaten
            if resume:
                self._restart_children(agent)
            else:
                self.rounds.close(agent)
                await self.site.catch_up(agent)
            if agent.order:
                return await self.maps.obey(agent, agent.order)
            if agent.parent and not agent.stages_begun:
                await self.stages.begin(agent)
            return await self._steps(agent)

    async def _steps(self, agent: Agent) -> Status:
        silent = False  # the model's last turn was empty
        while True:
            last = self.session.last_word(agent)
            if open_calls(agent):
                async with self.keep_alive(agent):
                    await self.rounds.answer(agent)
            elif self.post.deliver(agent):
                silent = False
            elif last and last.cut:
                self.turns.go_on_writing(agent)
            elif last and last.kind not in ("reply", "output") and not silent:
                silent = not await self.turns.take(agent)
            elif agent.uncollected:
                async with self.keep_alive(agent):
                    await self.table.sleep(agent, agent, idle=True)
            elif silent and agent.parent:
                return Status(agent=agent.id, status="failed", reason="It ended without an answer.")
            elif self.stages.remain(agent):
                await self.stages.begin(agent)
            elif status := await self.site.conclude(agent):
                return status

    def _restart_children(self, agent: Agent) -> None:
        """A map restarts its own, a few at a time."""
        for child in agent.uncollected.values():
            if child.status in RESUMABLE and child.born.item is None:
                self.table.start(child, resume=True)
