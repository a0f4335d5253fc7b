"""Slash commands and `!command`. Those that move between branches are in `branching`."""

from __future__ import annotations

import asyncio
import difflib
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, get_args

from rich.text import Text

from forkcli.config import Effort
from forkcli.frontends.terminal.commands import branching
from forkcli.frontends.terminal.input.picker import Choice
from forkcli.frontends.terminal.screen import clipboard, figures
from forkcli.frontends.terminal.screen.lines import ACCENT, QUIET, WARNING, hang, styled, wrap
from forkcli.frontends.terminal.views import costs
from forkcli.frontends.terminal.views.calls import diff_rows
from forkcli.frontends.terminal.views.draft import prose
from forkcli.protocol.errors import BadInputError

if TYPE_CHECKING:
    from forkcli.frontends.terminal.repl import Repl

EFFORTS: tuple[str, ...] = get_args(Effort)
ALIASES = {"clear": "new", "quit": "exit"}
KEYS = (
    ("Enter", "Send; during a turn, steer it"),
    ("Alt+Enter, Ctrl+J", "New line"),
    ("Esc", "Stop the turn; twice when idle, rewind"),
    ("Ctrl+C", "Stop background children too; twice when idle, leave"),
    ("↓, Ctrl+T", "Pick a child in the tree, to open, tell or stop it"),
    ("Ctrl+O", "Read the whole transcript"),
    ("Shift+Tab", "Change what needs approval"),
    ("Ctrl+R, Ctrl+G", "Search earlier prompts; write in $EDITOR"),
    ("@FILE, !COMMAND", "Attach a file; run a shell command"),
)


class Command(NamedTuple):
    name: str
    usage: str  # a word in brackets may be left out
    summary: str
    run: Callable[[Repl, str], Awaitable[None]]


def is_command(text: str) -> bool:
    """A path such as /tmp/shot.png is not one."""
    return bool(re.match(r"!\s*\S|/[a-zA-Z]+(\s|\Z)", text))


def run(repl: Repl, text: str) -> None:
    """Start a command. A name or arguments that cannot be right are refused at once, so that the draft is kept."""
    if text.startswith("!"):
        repl.start(_shell(repl, text[1:].strip()))
        return
    name, *rest = text[1:].split(maxsplit=1)
    command, argument = _find(name.lower()), "".join(rest).strip()
    needed = [word for word in command.usage.split() if not word.startswith("[")]
    if len(argument.split()) < len(needed) or (argument and not command.usage):
        raise BadInputError(f"Usage: /{command.name} {command.usage}".rstrip())
    repl.start(command.run(repl, argument))


def arguments(repl: Repl, name: str) -> Iterable[str]:
    """The words that may follow a command."""
    if name in ("tell", "kill", "open"):
        children = [agent for agent in list(repl.chat.session.agents.values()) if agent.parent]
        return [agent.id for agent in children if agent.live or name != "kill"]
    return repl.runtime.models() if name == "model" else EFFORTS if name == "effort" else ()


def _find(name: str) -> Command:
    named = {command.name: command for command in COMMANDS}
    name = ALIASES.get(name, name)
    fitting = [name] if name in named else [each for each in named if each.startswith(name)]
    if len(fitting) == 1:
        return named[fitting[0]]
    close = " or ".join(f"/{each}" for each in fitting or difflib.get_close_matches(name, named, 1))
    raise BadInputError(f"There is no command /{name}. " + (f"Did you mean {close}?" if close else "/help lists them."))


async def _shell(repl: Repl, command: str) -> None:
    repl.print(lambda width: hang(styled("! ", f"bold {WARNING}"), wrap(command, width - 2, "bold")))
    repl.doing(command)
    output = await repl.chat.shell(command)
    repl.view.transcript.add(lambda width: hang("  ", wrap(output, width - 2, limit=200)), joined=True)


async def _help(repl: Repl, _: str) -> None:
    table = [*((f"/{each.name} {each.usage}", each.summary) for each in COMMANDS), ("", ""), *KEYS]
    pad = max(len(name) for name, _ in table) + 2

    def part(width: int) -> list[Text]:
        return [row for name, text in table for row in hang(styled(name.ljust(pad), ACCENT), wrap(text, width - pad))]

    repl.print(part)


async def _tell(repl: Repl, argument: str) -> None:
    name, text = argument.split(maxsplit=1)
    repl.chat.tell(repl.chat.session.agent(name).id, text)
    repl.tell(f"To {name}: {text}")


async def _kill(repl: Repl, name: str) -> None:
    repl.chat.kill(name)


async def _open(repl: Repl, name: str) -> None:
    await repl.page(repl.chat.session.agent(name or "main"))


async def _fork(repl: Repl, prompt: str) -> None:
    repl.tell(f"Child {repl.chat.fork(prompt)} works on that in the background.")


async def _btw(repl: Repl, question: str) -> None:
    repl.doing(f"btw: {question}")
    answer = await repl.chat.aside(question)

    def part(width: int) -> list[Text]:
        rows = [*wrap(f"btw: {question}", width - 2, QUIET, 3), *prose(answer, width - 2)]
        return [styled("┆ ", ACCENT) + row for row in rows]

    repl.print(part)


async def _continue(repl: Repl, _: str) -> None:
    if repl.chat.session.main.status == "limit":
        repl.chat.say("Go on.")
    elif repl.chat.unfinished:
        repl.chat.go_on()
    else:
        repl.tell("No work was cut off.")


async def _new(repl: Repl, _: str) -> None:
    await repl.switch(await repl.runtime.new())


async def _resume(repl: Repl, _: str) -> None:
    others = [each for each in repl.runtime.sessions() if each.path != repl.chat.path]
    if not others:
        raise BadInputError("There is no other session to resume.")
    choices = [
        Choice(
            each.header.name or each.header.title or "(untitled)",
            f"{figures.age(time.time() - each.modified)} · {Path(each.header.folder).name} · {each.header.id}",
        )
        for each in others
    ]
    if (index := await repl.pick("Resume a session", choices)) is not None:
        await repl.switch(await repl.runtime.resume(others[index].path))


async def _name(repl: Repl, name: str) -> None:
    repl.chat.rename(name)
    repl.tell(f"This session is now called {name}.")


async def _one_of(repl: Repl, title: str, names: list[str], current: str | None) -> str | None:
    choices = [Choice(name, "in use" if name == current else "") for name in names]
    index = await repl.pick(title, choices, names.index(current) if current in names else 0)
    return None if index is None or names[index] == current else names[index]


async def _model(repl: Repl, name: str) -> None:
    setup = repl.chat.session.main.setup
    if chosen := name or await _one_of(repl, "Choose a model", repl.runtime.models(), setup.model):
        repl.doing(f"Changing to {chosen}")
        await repl.chat.set_model(chosen)
        repl.tell(f"The model is now {repl.chat.banner}")


async def _effort(repl: Repl, level: str) -> None:
    if level and level not in EFFORTS:
        raise BadInputError(f"The effort is one of {', '.join(EFFORTS)}.")
    if chosen := level or await _one_of(repl, "Choose an effort", list(EFFORTS), repl.chat.session.main.setup.effort):
        repl.chat.set_effort(chosen)
        repl.tell(f"The effort is now {chosen}.")


async def _role(repl: Repl, name: str) -> None:
    repl.chat.set_role(name or None)
    repl.tell(f"The role is now {name}." if name else "No role applies now.")


async def _reload(repl: Repl, _: str) -> None:
    repl.doing("Reloading")
    await repl.chat.reload()
    repl.tell("Notes, skills and tools are up to date.")


async def _compact(repl: Repl, instructions: str) -> None:
    repl.doing("Summarising")
    await repl.chat.compact(instructions)


async def _diff(repl: Repl, _: str) -> None:
    repl.doing("Comparing files")
    if diff := await repl.chat.diff():
        repl.print(lambda width: diff_rows(diff, width, 2000))
    else:
        repl.tell("No file has changed since the session began.")


async def _cost(repl: Repl, _: str) -> None:
    repl.print(lambda width: costs.report(repl.chat.session, width))


async def _mcp(repl: Repl, _: str) -> None:
    status = "\n".join(repl.runtime.mcp_status()) or "No MCP server is set up. Name them in .mcp.json."
    repl.print(lambda width: wrap(status, width))


async def _copy(repl: Repl, name: str) -> None:
    session = repl.chat.session
    if not (answer := session.answer(session.agent(name or "main"))):
        raise BadInputError("There is no answer to copy yet.")
    certain = await clipboard.copy(answer, repl.screen.send)
    repl.tell("Copied the answer." if certain else "Asked the terminal to copy the answer.")


async def _export(repl: Repl, name: str) -> None:
    from forkcli import export

    if repl.chat.path is None:
        raise BadInputError("There is nothing to export yet.")
    path = repl.runtime.folder / os.path.expanduser(name or f"{repl.chat.session.header.id}.html")  # noqa: PTH111
    await asyncio.to_thread(export.write, repl.chat.path, path)
    repl.tell(f"Wrote {path}")


async def _exit(repl: Repl, _: str) -> None:
    repl.screen.close()


COMMANDS = (
    Command("help", "", "List commands and keys", _help),
    Command("fork", "PROMPT", "Start a background child from here", _fork),
    Command("btw", "QUESTION", "Ask a fork that leaves no trace", _btw),
    Command("tell", "ID TEXT", "Steer a child, or revive it", _tell),
    Command("kill", "ID", "Stop a child and all below it", _kill),
    Command("open", "[ID]", "Read an agent's whole transcript", _open),
    Command("rewind", "[N]", "Go on from an earlier message", branching.rewind),
    Command("tree", "", "Move to another branch", branching.switch),
    Command("merge", "", "Bring in a branch's conclusion and files", branching.merge),
    Command("continue", "", "Finish work that was cut off", _continue),
    Command("new", "", "Start a new session (also /clear)", _new),
    Command("resume", "", "Pick an earlier session", _resume),
    Command("name", "NAME", "Name this session", _name),
    Command("model", "[NAME]", "Change the model", _model),
    Command("effort", "[LEVEL]", "Change how hard the model thinks", _effort),
    Command("role", "[NAME]", "Take a role, or leave it", _role),
    Command("reload", "", "Read notes, skills and tools again", _reload),
    Command("compact", "[FOCUS]", "Summarise the conversation to make room", _compact),
    Command("diff", "", "Show how files changed in this session", _diff),
    Command("cost", "", "Show each agent's tokens, cache use and cost", _cost),
    Command("mcp", "", "Show the MCP servers", _mcp),
    Command("copy", "[ID]", "Copy the last answer", _copy),
    Command("export", "[FILE]", "Save as .html, .md or .json", _export),
    Command("exit", "", "Leave", _exit),
)
