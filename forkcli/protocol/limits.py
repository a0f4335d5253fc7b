"""What a file may hold. Whatever is within these can be shown, exported and sent."""

from collections.abc import Iterable

MAX_BYTES = 1 << 30
MAX_NESTING = 200
MAX_AGENT_DEPTH = 100
MAX_NUMBER = 10**15  # for times, counts of tokens and costs


def check_nesting(values: Iterable[object]) -> None:
    """Raise what the parser raises far deeper down, so that both end in the same refusal."""
    level = values
    for _ in range(MAX_NESTING + 1):
        below: list[object] = []
        found = False
        for value in level:
            if type(value) is dict:
                below += value.values()
            elif type(value) is list:
                below += value
            else:
                continue
            found = True
        if not found:
            return
        level = below
    raise RecursionError
