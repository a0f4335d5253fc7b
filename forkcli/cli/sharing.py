"""The commands that bring a transcript in and take a session out."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from forkcli.cli import flags
from forkcli.cli.output import print_json, say, say_how_to_resume
from forkcli.cli.sessions import load


def import_file(
    file: Annotated[str, Argument(help="From Claude Code, Codex or pi, or OpenAI or Anthropic chat JSON.")],
    as_json: flags.Json = False,
) -> None:
    """Save another agent's transcript as a session of this folder."""
    from msgspec.structs import replace

    from forkcli.protocol.blocks import clean
    from forkcli.protocol.records import Usage
    from forkcli.store import index
    from forkcli.store.journal import Journal

    _, saved = load(file)
    header = replace(saved.session.header, id=index.new_id(), folder=clean(str(Path.cwd())))
    path = index.path_of(header.id)
    with contextlib.closing(Journal.create(path, [header, *saved.records[1:]])) as journal:
        journal.save()
    if as_json:
        from forkcli.cli.headless import result_event
        from forkcli.runtime import Outcome

        print_json(result_event(Outcome("done", saved.session.answer(saved.session.main), "", path, Usage(), 0.0)))
    say_how_to_resume(path)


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
