"""One open session, as a front end drives it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from forkcli.kernel.children.forks import BatchPlan
from forkcli.kernel.kernel import Kernel
from forkcli.kernel.tool import Call
from forkcli.project.roles import load_role
from forkcli.protocol.agent import Agent, Bill
from forkcli.protocol.blocks import Block, clean, text_block
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.events import Listener, Note
from forkcli.protocol.records import (
    MAIN,
    USER,
    Exec,
    ForkOptions,
    Item,
    Mail,
    Message,
    State,
    Status,
    Usage,
    UserMap,
    now,
)
from forkcli.providers import local
from forkcli.runtime import timeline
from forkcli.runtime.attachments import attachments
from forkcli.runtime.toolset import Toolset
from forkcli.store import index, resume_options

_STOPPED = "Stopped by the user."
_ASIDE = "A side question from the user. Answer it from what you already know, and call no tool."


@dataclass(frozen=True)
class Outcome:
    """How the work ended. The usage and cost are those of every request since the last outcome."""

    status: State
    text: str
    reason: str
    session: Path | None
    usage: Usage
    cost_usd: float | None


class Chat:
    def __init__(self, kernel: Kernel, toolset: Toolset, reinstall: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.kernel, self.session, self._journal = kernel, kernel.journal.session, kernel.journal
        self._table, self._toolset, self._reinstall = kernel.table, toolset, reinstall
        self._earlier_charges = len(self.session.charges)
        self._preparing: asyncio.Task[None] | None = None
        self._held: list[Callable[[], None]] = []
        kernel.machine.approvals.grant("bash", resume_options.recall(self.session.header.id).commands)

    def prepare(self, work: Coroutine[Any, Any, None]) -> None:
        """Let the prompt take keys while servers start. What is said meanwhile is held until they have."""

        async def then_go_on() -> None:
            await work
            self._preparing = None
            while self._held:
                self._held.pop(0)()

        self._preparing = asyncio.create_task(then_go_on())

    # What it is

    @property
    def path(self) -> Path | None:
        return self._journal.path

    @property
    def banner(self) -> str:
        setup = self.session.main.setup
        about = local.resolve(setup.model).description if local.is_local(setup.model) else ""
        return " · ".join(filter(None, [setup.model, about, setup.effort and f"effort {setup.effort}"]))

    @property
    def context_window(self) -> int:
        return self.kernel.routes.spec(self.session.main.setup.model).context

    @property
    def busy(self) -> bool:
        return self.session.main.live or bool(self._held)

    @property
    def unfinished(self) -> bool:
        main, last = self.session.main, self.session.latest_message(self.session.main)
        owed = last and (last.kind not in ("reply", "output") or last.cut or last.calls)
        return not main.live and bool(owed or self.open_map or main.uncollected)

    @property
    def open_map(self) -> UserMap | None:
        """The user's map, if it was cut off or has items that failed."""
        main = self.session.main
        return main.user_map or (main.ended_map if self._failed_items() else None)

    def _failed_items(self) -> list[Agent]:
        order = self.session.main.ended_map
        return [item for item in self.session.batches[MAIN, order.id] if item.status == "failed"] if order else []

    def listen(self, listener: Listener) -> Callable[[], None]:
        return self._journal.listen(listener)

    # Starting and stopping work

    def say(self, text: str, *, attach: bool = True) -> None:
        """Start a turn, or steer the running one at its next step."""
        if not text.strip():
            raise BadInputError("The prompt is empty. Say what you want done.")
        if self._preparing:
            return self._held.append(lambda: self.say(text, attach=attach))
        main = self.session.main
        attached = attachments(text, self.kernel.machine.folder, self._journal.warn) if attach else []
        if main.live:
            return self._mail(main, text, attached)
        self._settle()
        self._journal.say(main, "prompt", [text_block(text), *attached])
        return self._table.start(main)

    def go_on(self) -> None:
        """Take up the work that was cut off."""
        if self._preparing:
            self._held.append(self.go_on)
        elif self.unfinished:
            if (order := self.open_map) and not self.session.main.user_map:
                self._journal.emit(replace(order, time=now()))
                for item in self._failed_items():
                    self._journal.emit(Status(agent=item.id, status="interrupted", reason="It is tried again."))
            self._table.start(self.session.main, resume=True)

    def map(self, items: Sequence[Item], terms: ForkOptions) -> None:
        self._settle()
        self._journal.emit(UserMap(id=f"map-{index.new_id()}", items=tuple(items), terms=terms))
        self._table.start(self.session.main)

    def preapprove(self, commands: Sequence[str]) -> None:
        """The user typed these, so they need no approval, after a resume either."""
        if commands:
            self.kernel.machine.approvals.grant("bash", commands)
            resume_options.remember(self.session.header.id, commands=tuple(commands))

    def interrupt(self, everything: bool = False) -> None:
        """Stop the turn and the children that it waits for; with `everything`, background ones too."""
        self._held.clear()
        main, process = self.session.main, self._table.processes.get(MAIN)
        if everything:
            return self._table.stop(main.subtree(), "interrupted", _STOPPED)
        awaited = [
            child for child in main.uncollected.values() if child.start.call in main.started_calls or main.user_map
        ]
        awaited = [child for child in awaited if not child.start.terms.background] + (
            process.awaited if process else []
        )
        return self._table.stop(
            [main, *(each for child in awaited for each in child.subtree())], "interrupted", _STOPPED
        )

    async def settled(self) -> Outcome:
        if self._preparing:
            await self._preparing
        await self._table.settled()
        main, bill = self.session.main, Bill()
        for charge in self.session.charges[self._earlier_charges :]:
            bill.add(charge)
        self._earlier_charges = len(self.session.charges)
        text = "\n\n".join(filter(None, [self.session.answer(main), main.last.partial]))
        cost = None if bill.cost_usd is None else round(bill.cost_usd, 8)
        return Outcome(main.status, text, main.last.reason, self.path, bill.usage, cost)

    async def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()
        self.interrupt(everything=True)
        try:
            await self._table.settled()
        finally:
            await self.kernel.commands.stop_background(self.session.main)
            self.kernel.workspaces.leave(self.session.main)
            self._journal.close()

    # Reaching into the tree

    def tell(self, agent: str, text: str) -> None:
        if not text.strip():
            raise BadInputError("Say what to tell it: /tell ID TEXT.")
        self.say(text) if agent == MAIN else self._mail(self.session.agent(agent), text)

    def kill(self, agent: str) -> None:
        victim = self.session.agent(agent)
        if not victim.live:
            raise BadInputError(f"Agent {agent} has already ended: it is {victim.status}.")
        self._table.stop(victim.subtree(), "killed" if victim.parent else "interrupted", "Killed by the user.")

    def fork(self, prompt: str) -> str:
        """Start a background child from here. `main` hears of it when it ends."""
        if not prompt.strip():
            raise BadInputError("Say what the child is to do: /fork PROMPT.")
        main = self.session.main
        self._require_ready()
        self.kernel.forks.admit(main, 1)
        return self.kernel.forks.start_child(
            Call(main, ""), BatchPlan(ForkOptions(background=True)), "", clean(prompt)
        ).id

    async def aside(self, question: str) -> str:
        """Ask a throwaway fork. It reads the cache, and only its bill is saved."""
        self._require_ready()
        main = self.session.main
        history = self.kernel.histories.of(main.head, main.setup).with_stubs("This call is still running.")
        asked = history.plus("prompt", [text_block(f"{_ASIDE}\n\n{question}")])
        reply = (await self.kernel.caller.ask(main, asked, "aside")).reply
        return reply.text.strip() or "The model wanted a tool for this, so ask it in the conversation."

    async def shell(self, command: str) -> str:
        """Run the user's own command. The model is told of it with the next prompt."""
        commands, main = self.kernel.commands, self.session.main
        done = await commands.execute(main, commands.command(main, ""), command, network=True)
        output = done.output.rstrip() + (f"\n[The command {done.ending}.]" if done.code else "")
        self.kernel.mailboxes.notify(main, f"The user ran `{command}`:\n{output}")
        return output

    # Branches

    def branches(self) -> list[Message]:
        return timeline.tips(self.session)

    async def plan_restoration(self, message: Message | None) -> timeline.Restoration | None:
        self._require_idle("put files back")
        return await timeline.plan_restoration(self.kernel, message)

    async def rewind(self, number: int, files: bool | timeline.Restoration) -> None:
        self._require_idle("rewind")
        await timeline.go_to(self.kernel, timeline.numbered(self.session, number), files=files)

    async def switch_branch(self, message: int, files: bool | timeline.Restoration) -> None:
        self._require_idle("change branch")
        await timeline.go_to(self.kernel, self.session.messages[message], files=files)

    async def merge_branch(self, message: int) -> str:
        self._require_idle("merge")
        return await timeline.merge(self.kernel, self.session.messages[message])

    async def diff(self) -> str:
        return await timeline.diff(self.kernel)

    # Settings

    async def compact(self, instructions: str = "") -> None:
        self._require_idle("compact")
        self.kernel.tool_runner.close(self.session.main)
        if not await self.kernel.compactor.compact(self.session.main, instructions, window=self.context_window):
            raise BadInputError("There is nothing to compact yet.")

    async def set_model(self, name: str) -> None:
        self._require_idle("change the model")
        if local.is_local(name) and not (model := local.resolve(name)).fetched():
            self._journal.emit(Note(text=f"Fetching {name}: {model.description}."))
            await local.fetch(name)
        self._toolset.choose(name, None)

    def set_effort(self, level: str) -> None:
        self._require_idle("change the effort")
        self._toolset.choose(None, level)

    def set_role(self, name: str | None) -> None:
        role = load_role(self.kernel.machine.folder, name, self.kernel.tools) if name else None
        self._journal.emit(Exec(agent=MAIN, role=role.filled(self.session.main.variables) if role else None))

    async def reload(self) -> None:
        self._require_idle("reload")
        await self._reinstall()
        self._toolset.reload()

    def rename(self, name: str) -> None:
        self._journal.amend(name=clean(" ".join(name.split()))[:100])

    def _settle(self) -> None:
        """Bring `main` up to date, so that the user's words come last."""
        self.kernel.tool_runner.close(self.session.main)
        self.kernel.mailboxes.deliver(self.session.main)

    def _mail(self, agent: Agent, text: str, attached: Sequence[Block] = ()) -> None:
        mailboxes = self.kernel.mailboxes
        mail = Mail(id=mailboxes.next_id(), sender=USER, to=agent.id, text=clean(text), attached=tuple(attached))
        mailboxes.tell(agent, mail, self.session.main.job)

    def _require_ready(self) -> None:
        if self._preparing:
            raise BadInputError("The MCP servers are still starting. Try again in a moment.")

    def _require_idle(self, action: str) -> None:
        self._require_ready()
        if self._table.processes:
            raise BadInputError(f"Agents are running. Wait for them, or stop them with Ctrl-C, before you {action}.")
