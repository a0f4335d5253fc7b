"""`forkagent diff`."""

import os
import sys
from typing import TYPE_CHECKING

from forkcli.cli.common import flags
from forkcli.frontends.headless.output import say
from forkcli.protocol.plain import printable

if TYPE_CHECKING:
    pass
from forkcli.cli.common.sessions import isolated_agent


def diff(session: flags.Session = None, agent: flags.AgentId = "main") -> None:
    """Show the file changes of a branch or child that ran isolated."""
    from forkcli.workspace.snapshots import snapshot_store

    base, tree = isolated_agent(session, agent).last_change
    patch = snapshot_store().diff(base, tree, binary=not sys.stdout.isatty())
    if not patch:
        say("It changed no file.")
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        Console().print(Syntax(printable(patch), "diff", theme="ansi_dark", word_wrap=True))
    else:
        sys.stdout.buffer.write(os.fsencode(patch))
