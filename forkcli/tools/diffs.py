"""A unified diff in about linear time. difflib alone takes minutes over a large file with many changes."""

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator

_MOST_COMPARISONS = 10_000  # for difflib, in one stretch between two anchors

Pair = tuple[int, int]  # a line's index before and after


def unified(name: str, before: str, after: str) -> str:
    old, new = _lines(before), _lines(after)
    lines = []
    for hunk in _Matcher(old, new).get_grouped_opcodes():
        lines.append(f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@")
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind == "equal":
                lines += (f" {line}" for line in old[old_start:old_end])
            else:
                lines += (f"-{line}" for line in old[old_start:old_end])
                lines += (f"+{line}" for line in new[new_start:new_end])
    return "\n".join([f"--- a/{name}", f"+++ b/{name}", *lines]) if lines else ""


class _Matcher(difflib.SequenceMatcher[str]):
    """Patience diff: lines that occur once on each side are anchors, and only what lies between two is compared."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        start, run = (0, 0), 0
        for i, j in _same_lines(self._old, self._new):
            if (i, j) != (start[0] + run, start[1] + run):
                blocks.append(difflib.Match(*start, run))
                start, run = (i, j), 0
            run += 1
        return [*blocks, difflib.Match(*start, run), difflib.Match(len(self._old), len(self._new), 0)]


def _same_lines(old: list[str], new: list[str]) -> Iterator[Pair]:
    i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        if i < next_i and j < next_j:
            yield from ((i + a, j + b) for a, b in _between(old[i:next_i], new[j:next_j]))
        if next_i < len(old):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _anchors(old: list[str], new: list[str]) -> list[Pair]:
    """The longest run of unique lines that is in the same order on both sides."""
    in_old, in_new = Counter(old), Counter(new)
    unique = {line: j for j, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    ends: list[int] = []  # for each length, the least index in `new` at which a run of that length ends
    found = []
    for i, line in enumerate(old):
        if (j := unique.get(line)) is not None:
            length = bisect.bisect_left(ends, j)
            ends[length : length + 1] = [j]
            found.append((length, i, j))
    run: list[Pair] = []
    for length, i, j in reversed(found):
        if length == len(ends) - len(run) - 1:
            run.append((i, j))
    return run[::-1]


def _between(old: list[str], new: list[str]) -> Iterator[Pair]:
    start, old_end, new_end = 0, len(old), len(new)
    while start < min(old_end, new_end) and old[start] == new[start]:
        yield start, start
        start += 1
    while start < min(old_end, new_end) and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if (old_end - start) * (new_end - start) <= _MOST_COMPARISONS:
        for a, b, size in difflib.SequenceMatcher(None, old[start:old_end], new[start:new_end]).get_matching_blocks():
            yield from ((start + a + n, start + b + n) for n in range(size))
    elif old_end == new_end:
        yield from ((n, n) for n in range(start, old_end) if old[n] == new[n])
    yield from zip(range(old_end, len(old)), range(new_end, len(new)), strict=True)


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
