"""`forkagent export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import load
from forkcli.frontends.headless.output import say


def export(
    session: flags.Session = None,
    kind: Annotated[
        Literal["html", "markdown", "anthropic"] | None,
        Option("--format", help="By default, what the ending of FILE says; on stdout, markdown.", show_default=False),
    ] = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Write here, in place of stdout.")] = None,
    agent: flags.AgentId = "main",
) -> None:
    """Write a session as a web page, as Markdown, or as an Anthropic request body."""
    from forkcli import export as exporters

    path, saved = load(session)
    if out is None or str(out) == "-":
        sys.stdout.write(exporters.render(saved.records, kind or "markdown", agent))
    else:
        exporters.write(path, out, kind, agent, saved.records)
        say(f"Wrote {out}")
