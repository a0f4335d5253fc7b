"""Markdown as rows, and where a reply that is still being written can be cut. Slow to import."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from forkcli.frontends.terminal.screen import lines
from forkcli.frontends.terminal.screen.text import printable

CODE_ROWS = 6  # a longer block of code is let out in pieces

# With HTML on, anything in angle brackets would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_THEME = Theme(
    {f"markdown.h{level}": "bold" for level in range(2, 7)}
    | {"markdown.h1": "bold underline", "markdown.code": lines.ACCENT, "markdown.code_block": "none"}
    | {"markdown.block_quote": "italic", "markdown.list": "none", "markdown.table.header": "bold"}
    | {"markdown.link": "none", "markdown.link_url": "underline", "markdown.table.border": lines.QUIET}
)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        coloured = Syntax(code, self.lexer_name, theme="ansi_dark").highlight(code)
        for line in coloured.split(allow_blank=True)[: code.count("\n") + 1]:
            yield from lines.hang("  ", lines.fold(line, options.max_width - 2))


class _Item(markdown.ListItem):
    def render_bullet(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return self._after("• ", options)

    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        return self._after(f"{number}. ", options)

    def _after(self, mark: str, options: ConsoleOptions) -> list[Text]:
        return lines.hang(mark, lines.rendered(self.elements, options.max_width - len(mark)))


class _Rule(markdown.HorizontalRule):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("─" * min(options.max_width, 40) + "\n", lines.QUIET)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "list_item_open": _Item,
        "hr": _Rule,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(source)
        # A model that ends a line means it.
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":
                    child.type = "hardbreak"


def render(source: str, width: int) -> list[Text]:
    with lines.console().use_theme(_THEME):
        rows = lines.rendered(_Markdown(printable(source).expandtabs(4)), width)
    filled = [index for index, row in enumerate(rows) if row]
    return rows[filled[0] : filled[-1] + 1] if filled else []


class Cut(NamedTuple):
    settled: str  # no later text can change how this looks
    rest: str
    joined: bool  # the rest goes on with the same list or code, so no blank row comes between


def cut(source: str) -> Cut:
    """Split growing Markdown before its last block, or inside that if it is a list or long code."""
    source = source.replace("\r\n", "\n")
    rows = source.replace("\r", " ").split("\n")
    # The unfinished last line may yet turn into anything, so it decides nothing.
    tokens = _PARSER.parse("".join(row + "\n" for row in rows[:-1]))
    blocks = [token for token in tokens if token.level == 0 and token.map]
    if not blocks:
        return Cut("", source, False)
    last = blocks[-1]
    start, end = _span(last)
    if last.type == "fence":
        if inside := max(_code_cuts(rows, start, end), default=0):
            return Cut("\n".join(rows[:inside]), "\n".join([rows[start], *rows[inside:]]), True)
    elif last.type.endswith("list_open"):
        item = max(_span(token)[0] for token in tokens if token.type == "list_item_open" and token.level == 1)
        # A list numbered 1, 1, 1 is counted from its top, so it stays whole.
        if item > start and (last.type == "bullet_list_open" or rows[item].split()[0] != rows[start].split()[0]):
            return Cut("\n".join(rows[:item]), "\n".join(rows[item:]), True)
    elif last.type != "code_block" and end < len(rows) - 1:  # a blank line has closed it
        start = end
    return Cut("\n".join(rows[:start]), "\n".join(rows[start:]), False)


def _span(token: Token) -> list[int]:
    return token.map or [0, 0]


def _code_cuts(rows: list[str], start: int, end: int) -> Iterator[int]:
    """Rows where code can be cut: not at a blank, which would be trimmed, nor in a long string or comment."""
    quotes = comments = 0
    for index in range(start + 2, end - 1):
        above = rows[index - 1]
        quotes += above.count('"""')
        comments += above.lstrip().startswith("/*") - above.rstrip().endswith("*/")
        if index - start > CODE_ROWS and above.strip() and rows[index].strip() and quotes % 2 == 0 and comments <= 0:
            yield index
