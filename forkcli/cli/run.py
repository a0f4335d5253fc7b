"""`forkagent run`."""

import sys
from typing import Annotated

from typer import Argument

from forkcli.cli.common import flags as shared
from forkcli.cli.common.flags import ModelFlags, with_model_flags
from forkcli.cli.common.sessions import to_resume
from forkcli.protocol.errors import BadInputError


@with_model_flags
def run(
    flags: ModelFlags,
    prompt: Annotated[str | None, Argument(help="What to do; - reads it from stdin.", show_default=False)] = None,
    latest: shared.Latest = False,
    resume: shared.Resume = None,
    as_json: shared.Json = False,
) -> None:
    """Run one prompt, with no questions asked. With -c or --resume and no prompt, finish what was cut off."""
    typed = prompt != "-"
    if not typed:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if not (prompt or "").strip() and (prompt is not None or not (latest or resume)):
        raise BadInputError('The prompt is empty. Say what you want done: forkagent run "…".')
    path = to_resume(latest, resume)
    from forkcli.cli.common import launch
    from forkcli.cli.work.run import run_prompt

    launch.run(run_prompt(flags, prompt, path, typed=typed, as_json=as_json))
