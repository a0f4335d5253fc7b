"""A child's work comes in stages: one for a fork, and one for each template of a map."""

from forkcli.kernel import templates
from forkcli.kernel.site import Site
from forkcli.protocol import wording
from forkcli.protocol.agent import Agent
from forkcli.protocol.blocks import text_block
from forkcli.protocol.errors import ForkagentError
from forkcli.store.journal import Journal


class Stages:
    def __init__(self, journal: Journal, site: Site) -> None:
        self._journal, self._site = journal, site

    def remain(self, agent: Agent) -> bool:
        return agent.parent is not None and agent.stages_begun < max(len(agent.born.terms.stages), 1)

    async def begin(self, agent: Agent) -> None:
        """Tell the agent its next task, or run the next stage if that is a command."""
        born, session = agent.born, self._journal.session
        task = born.task
        if born.item is not None:
            template = born.terms.stages[agent.stages_begun]
            previous = session.answer(agent) if agent.stages_begun else ""
            values = templates.item_values(born.item) | ({"previous": previous} if agent.stages_begun else {})
            if template.startswith("!"):
                return await self._run(agent, template[1:], values, previous)
            task = templates.fill(template, values)
        if any(not stage.startswith("!") for stage in born.terms.stages[: agent.stages_begun]):
            text = wording.next_stage(task)
        else:
            extras = [wording.role_notice(born.role) if born.role else "", self._site.describe(agent)]
            text = "\n\n".join(filter(None, [wording.assignment(agent.id, task), *extras]))
        self._journal.say(agent, "task", [text_block(text)], keep_from=None if agent.stages_begun else born.keep_from)
        return None

    async def _run(self, agent: Agent, template: str, values: dict[str, str], previous: str) -> None:
        command, environment = templates.fill_command(template, values)
        done = await self._site.run_stage(agent, template, command, previous, environment)
        if done.code:
            raise ForkagentError(f"The stage `{template}` {done.ending}:\n{done.output}".strip())
        keep_from = None if agent.stages_begun else agent.born.keep_from
        self._journal.say(agent, "output", [text_block(done.output.rstrip("\n"))], keep_from=keep_from)
