"""Drives an open session through its operations, in few words."""

from pathlib import Path

from msgspec.structs import replace

from forkcli.frontends.client import Client
from forkcli.protocol import operations as ops
from forkcli.store.branch import messages_up_to


class Driver:
    """`session` is the kernel's own, so that a scripted model sees it without delay."""

    def __init__(self, chat):
        self.client, self.session, self.kernel = Client(chat), chat.session, chat.kernel
        self.send, self.listen = self.client.send, self.client.listen
        self._sent = []

    @property
    def path(self):
        return self.kernel.journal.path

    @property
    def questions(self):
        return list(self.client.questions.values())

    def post(self, operation):
        """Its error is raised by `settled`."""
        self._sent.append(self.send(operation))

    def say(self, text):
        self.post(ops.Prompt(text))

    def go_on(self):
        self.post(ops.Continue())

    def interrupt(self, everything=False):
        self.post(ops.Interrupt(everything))

    async def settled(self):
        while self._sent:
            await self._sent.pop(0)
        outcome = await self.send(ops.Wait())
        return replace(outcome, session=outcome.session and Path(outcome.session))

    async def go_to(self, message, files):
        plan = await self.send(ops.PlanRestoration(message)) if files is True else files or None
        await self.send(ops.GoTo(message, plan))

    async def rewind(self, number, files):
        kept = messages_up_to(self.session, self.session.main, number)
        await self.go_to(kept[-1].id if kept else None, files)
