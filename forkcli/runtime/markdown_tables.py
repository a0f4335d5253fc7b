"""Items as they are copied from a chat or a document: inside a fence, or as a Markdown table."""

import re

Row = tuple[int, list[str]]  # with the number of its line

_FENCED = re.compile(r"^ {0,3}(`{3,}|~{3,})[^`\n]*\n(.*?)(?:^ {0,3}\1[`~]*[ \t\r]*$|\Z)", re.MULTILINE | re.DOTALL)
_RULE = re.compile(r":?-+:?")
_MOST_PROSE_LINES = 20


def fenced_blocks(text: str) -> tuple[list[str], bool]:
    """What each fence holds, at its own line numbers, and whether there is text outside them.

    None are found where fences are part of the data: inside a quoted cell, or among many lines.
    """
    if "```" not in text and "~~~" not in text:
        return [], False
    fences = list(_FENCED.finditer(text))
    outside = [line for line in _FENCED.sub("", text).splitlines() if line.strip()]
    if not fences or text.count('"', 0, fences[0].start()) % 2 or len(outside) > _MOST_PROSE_LINES:
        return [], False
    return ["\n" * text.count("\n", 0, fence.start(2)) + fence[2] for fence in fences[:2]], bool(outside)


def tables(text: str) -> list[list[Row]]:
    """Each has its header first, and lacks the rule under that."""
    if "|" not in text:
        return []
    found: list[list[Row]] = []
    previous: Row | None = None
    in_table, quotes = False, 0
    for number, line in enumerate(text.split("\n"), 1):
        row = (number, _cells(line)) if "|" in line else None
        if row and in_table:
            found[-1].append(row)
        elif row and previous and all(map(_RULE.fullmatch, row[1])) and len(row[1]) == len(previous[1]):
            if in_table := not quotes % 2:  # else it is inside a quoted cell of a CSV file
                found.append([previous])
        else:
            in_table, quotes = False, quotes + line.count('"')
        previous = row
    return found


def _cells(line: str) -> list[str]:
    inside = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
    return [_plain(cell.strip().replace("\\|", "|")) for cell in re.split(r"(?<!\\)\|", inside)]


def _plain(cell: str) -> str:
    """A path in backticks is that path."""
    marked = re.fullmatch(r"`([^`]+)`|\*\*([^*]+)\*\*", cell)
    return marked[1] or marked[2] if marked else cell
