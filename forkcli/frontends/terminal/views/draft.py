"""A reply while it is being written: what has settled goes to scrollback, and only the rest stays live."""

from rich.text import Text

from forkcli.frontends.terminal.screen.lines import ACCENT, QUIET, UNWRAPPED, styled, wrap

LIVE_CHARACTERS = 4000  # more than a live area can show


def prose(source: str, width: int) -> list[Text]:
    """Markdown on a terminal, and its source elsewhere."""
    if width > UNWRAPPED // 2:
        return wrap(source, width)
    from forkcli.frontends.terminal.views import markdown

    return markdown.render(source, width)


class Draft:
    def __init__(self) -> None:
        self.thinking = ""
        self.unsettled = ""
        self.joined = False  # what is unsettled goes on from the last piece, with no blank row
        self._pieces: list[str] = []
        self._new_line = False

    def write(self, text: str) -> None:
        self._pieces.append(text)
        self.unsettled += text
        self._new_line |= "\n" in text

    def settle(self) -> tuple[str, bool]:
        """Take the part whose look can no longer change, and whether it is joined to the piece before."""
        if not self._new_line:
            return "", False
        from forkcli.frontends.terminal.views import markdown

        self._new_line, joined = False, self.joined
        cut = markdown.cut(self.unsettled)
        if not cut.settled.strip():
            return "", False
        self.unsettled, self.joined = cut.rest, cut.joined
        return cut.settled, joined

    def complete(self, text: str) -> None:
        """Make the draft end as the saved reply does, whatever part of it came as deltas."""
        written = "".join(self._pieces)
        if text.startswith(written):
            self.unsettled += text[len(written) :]
        elif "".join(text.split()) != "".join(written.split()):
            self.unsettled, self.joined = text, False

    def rows(self, width: int) -> list[Text]:
        source = self.unsettled
        if len(source) > LIVE_CHARACTERS:
            # The first lines say what kind of block it is.
            source = "\n".join([*source[:400].split("\n")[:-1][:2], source[-LIVE_CHARACTERS:]])
        return prose(source, width) if source.strip() else []


def aside(question: str, answer: str, width: int) -> list[Text]:
    """An exchange that is no part of the conversation."""
    rows = [*wrap(question, width - 2, QUIET, 3), *prose(answer, width - 2)]
    return [styled("┆ ", ACCENT) + row for row in rows]
