"""What a parent is told of its children."""

from collections.abc import Sequence

from forkcli.kernel.tool import Result
from forkcli.protocol import wording
from forkcli.protocol.agent import Agent
from forkcli.protocol.child_report import entry
from forkcli.protocol.session import Session
from forkcli.providers.routes import Routes
from forkcli.store.output_files import OutputFiles

BATCH_TOKENS = 25_000
SHARE_OF_WINDOW = 0.1
CHARACTERS_PER_TOKEN = 3.5
_LEAST_SHARE = 120
_MOST_FILES = 100


class Reports:
    def __init__(self, session: Session, routes: Routes, output_files: OutputFiles) -> None:
        self._session, self._routes, self._output_files = session, routes, output_files

    def result(self, parent: Agent, children: Sequence[Agent]) -> Result:
        """The list that `fork`, `join` and `map` return. The children that have ended are collected by it."""
        entries = [entry(self._session, child) for child in children]
        tokens = min(BATCH_TOKENS, SHARE_OF_WINDOW * self._routes.spec(parent.setup.model).context)
        share = _fair_share([len(each["message"]) for each in entries], int(tokens * CHARACTERS_PER_TOKEN))
        for each in entries:
            if len(each["message"]) > share + _LEAST_SHARE:
                each["message"] = self._output_files.shorten(each["message"], f"child-{each['id']}", share)
            if len(files := each.get("files", ())) > _MOST_FILES:
                each["files"] = [*files[:_MOST_FILES], f"and {len(files) - _MOST_FILES} more"]
        text = wording.report(entries)
        if len(text) > (room := int(2 * tokens * CHARACTERS_PER_TOKEN)):  # too many, even with each one cut
            text = self._output_files.shorten(
                "\n".join(wording.report([each]) for each in entries), "children", room // 2
            )
        return Result(text, collects=tuple(child.id for child in children if not child.live))


def _fair_share(sizes: list[int], room: int) -> int:
    """The most characters that each message may keep. The room that short ones leave goes to the long ones."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > room:
            return max(room // (len(sizes) - done), _LEAST_SHARE)
        room -= size
    return max(sizes, default=0)
