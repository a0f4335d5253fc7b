"""`forkagent map`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from forkcli import config
from forkcli.cli import first_run, forking, headless, launch
from forkcli.cli.flags import ModelFlags
from forkcli.cli.output import handle, say
from forkcli.cli.rows import Rows
from forkcli.cli.sessions import load
from forkcli.config import DEFAULT_ITEMS
from forkcli.protocol import templates
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.records import ForkOptions, Item, Usage, WorkspaceKind
from forkcli.protocol.session import Session
from forkcli.runtime import Chat, Runtime
from forkcli.runtime.items import read_items
from forkcli.store import loading

LARGE = 50
_TASK_TOKENS, _ANSWER_TOKENS = 200, 500


@dataclass(frozen=True)
class Order:
    items: list[Item]
    terms: ForkOptions
    out: Path | None

    @classmethod
    def read(
        cls,
        stages: list[str],
        path: Path,
        session: str | None,
        out: Path | None,
        workspace: WorkspaceKind | None,
        check: str | None,
    ) -> Self:
        if not all(stage.removeprefix("!").strip() for stage in stages):
            raise BadInputError("A template is empty. Say what to do with each {item}.")
        if out:
            loading.refuse_to_overwrite(out, path, Path(session or ""))
        fields = [name for stage in stages for name in templates.fields_in(stage)]
        items = read_items(path, fields)
        for number, item in enumerate(items, 1):
            if problem := templates.problem_with(stages, list(templates.item_values(item))):
                raise BadInputError(problem if number == 1 else f"Item {number}: {problem}")
        _warn_of_gaps(items, fields)
        kind = workspace or config.load_config().workspace
        return cls(
            items, ForkOptions(workspace=kind, check=check and clean(check), stages=tuple(map(clean, stages))), out
        )

    @property
    def commands(self) -> list[str]:
        return [stage[1:] for stage in self.terms.stages if stage.startswith("!")] + list(
            filter(None, [self.terms.check])
        )


async def run(flags: ModelFlags, order: Order, session: str | None, *, as_json: bool) -> int:
    source = None if session is None else load(session)[1].session
    can_ask = forking.can_ask(as_json=as_json)
    async with launch.runtime_for(launch.options_from(flags, can_ask=can_ask)) as runtime:
        if not (chat := await prepare(runtime, flags, order, source, as_json=as_json)):
            return 1
        chat.preapprove(order.commands)
        with Rows.fresh(chat, order.out, as_json=as_json):
            outcomes = await headless.attend(
                runtime, [chat], lambda: chat.map(order.items, order.terms), as_json=as_json
            )
    status = headless.report(outcomes, as_json=as_json, answers=False)
    if not status and chat.path:
        say(f"{outcomes[0].text} Replay it with: forkagent replay {handle(chat.path)}")
    return status


async def prepare(
    runtime: Runtime, flags: ModelFlags, order: Order, source: Session | None, *, as_json: bool
) -> Chat | None:
    """The chat that the items fork from; None if the user turns down the estimate."""
    most = DEFAULT_ITEMS if runtime.limits.max_agents is None else runtime.limits.max_agents
    if len(order.items) > most:
        raise BadInputError(f"There are {len(order.items):,} items, and the limit is {most:,}. Raise --max-agents.")
    chat = await (runtime.branch(source, -1 if source.main.head else 0) if source else runtime.new())
    if len(order.items) >= LARGE and sys.stderr.isatty() and (estimate := _estimate(chat, order)):
        say(f"{estimate} The budget stops it at ${runtime.limits.budget:g}.")
        asks = forking.can_ask(as_json=as_json) and not flags.yes
        if asks and first_run.ask("Go ahead? [Y/n] ").lower() not in ("", "y", "yes"):
            return None
    return chat


def _warn_of_gaps(items: list[Item], fields: list[str]) -> None:
    """A row of units or totals is an item like any other, and this is how the user notices it."""
    for field in dict.fromkeys(fields):
        filled = (templates.fill(f"{{{field}}}", templates.item_values(item)) for item in items)
        if gaps := [str(number) for number, value in enumerate(filled, 1) if not value]:
            say(f"{{{field}}} is empty in item {', '.join(gaps[:5])}{' and others' * (len(gaps) > 5)}.")


def _estimate(chat: Chat, order: Order) -> str:
    main = chat.session.main
    spec, context = chat.kernel.routes.spec(main.setup.model), chat.kernel.histories.of(main.head, main.setup).tokens
    turns = len(order.items) * sum(not stage.startswith("!") for stage in order.terms.stages)
    if not (turn := spec.cost(Usage(0, context, _TASK_TOKENS, _ANSWER_TOKENS))) or not turns:
        return ""
    dollars = turns * turn + (spec.cost_of_writing(context) or 0)
    return (
        f"{len(order.items):,} items on about {context:,} tokens of context: about ${dollars:,.2f}, "
        f"if each stage is one reply of {_ANSWER_TOKENS} tokens."
    )
