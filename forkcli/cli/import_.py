"""`forkagent import`."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import load
from forkcli.frontends.headless.output import print_json, say_how_to_resume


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
        from forkcli.frontends.headless.attend import result_event
        from forkcli.protocol.operations import Outcome

        print_json(result_event(Outcome("done", saved.session.answer(saved.session.main), "", str(path), Usage(), 0.0)))
    say_how_to_resume(path)
