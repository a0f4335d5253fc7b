"""`forkagent replay`."""

from typing import Annotated

from typer import Option

from forkcli.cli.common import detaching
from forkcli.cli.common import flags as shared
from forkcli.cli.common.flags import ModelFlags
from forkcli.frontends.headless.output import say

DEMO = "demo.json"
_ABOUT_DEMO = "A model wrote these replies through a stand-in API, which also counted the tokens. The tools really ran."


def replay(
    session: shared.Session = None,
    speed: Annotated[float, Option(metavar="X", min=0.01, help="How many times faster.")] = 1.0,
    instant: Annotated[bool, Option("--instant", help="Print it all at once.")] = False,
    demo: Annotated[bool, Option("--demo", help="Play a recorded coding session.")] = False,
) -> None:
    """Play a session as it happened. No model is called and no tool is run."""
    import asyncio

    from forkcli import config
    from forkcli.cli.common.sessions import load
    from forkcli.frontends.terminal.replay.player import play

    path, saved = load(str(config.examples_folder() / DEMO) if demo else session)
    if demo:
        say(_ABOUT_DEMO)
    if chosen := asyncio.run(play(saved.records, speed=speed, instant=instant)):
        detaching.fork_worker()
        from forkcli.cli.common import launch
        from forkcli.cli.work.fork import Point, fork_by_hand

        launch.run(fork_by_hand(ModelFlags(), Point(path, *chosen), [], [], None, None, detach=False, as_json=False))
