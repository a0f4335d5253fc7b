"""`forkagent compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from forkcli.cli.common import flags
from forkcli.cli.common.sessions import load
from forkcli.frontends.headless.output import handle, print_json

if TYPE_CHECKING:
    pass


def compare(
    sessions: Annotated[
        list[str] | None,
        Argument(metavar="[SESSION]...", help="By default, this folder's latest set of sibling forks."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Set branches side by side: prompt, answer, files changed, check and cost."""
    from forkcli.store import index

    names = sessions or [str(path) for path in index.latest_siblings(Path.cwd())]
    columns = [_column(name) for name in names]
    if as_json:
        return print_json(columns)
    from forkcli.frontends.terminal.views.comparison import print_comparison

    return print_comparison(columns)


def _column(name: str) -> dict[str, object]:
    from forkcli.protocol.blocks import clean
    from forkcli.workspace.snapshots import snapshot_store

    path, saved = load(name)
    session, store = saved.session, snapshot_store()
    main, inherited = session.main, session.header.source.at if session.header.source else 0
    own = session.path(main)[inherited:]
    base = main.base or next((session.snapshots[each.id] for each in own if each.id in session.snapshots), "")
    files = store.changed(base, main.tree) if store.has(base) and store.has(main.tree) else sorted(main.changed)
    return {
        "id": handle(path),
        "session": str(path),
        "prompt": next((each.text for each in own if each.kind == "prompt"), ""),
        "status": main.status,
        "answer": session.answer(main),
        "files": list(map(clean, files)),
        "check": main.last.check and main.last.check.status,
        "cost_usd": main.tree_bill.cost_usd and round(main.tree_bill.cost_usd, 8),
    }
