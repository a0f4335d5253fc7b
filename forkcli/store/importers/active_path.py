"""The current branch of a transcript whose lines form a tree, each naming its parent."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from forkcli.store.importers.transcript import ImportReport


def path_to(leaf: int, links: Sequence[tuple[str, str]], report: ImportReport) -> list[int]:
    """The indexes of the lines from the root to `leaf`, given each line's id and its parent's.

    Where ids repeat, a parent is the nearest earlier line of that id. At a missing parent or a cycle, the path goes
    on with the line before in the file, so that one bad link does not hide all that came before it.
    """
    places: defaultdict[str, list[int]] = defaultdict(list)
    for place, (name, _) in enumerate(links):
        places[name].append(place)
    path: dict[int, None] = {}
    place = earliest = leaf
    while place >= 0:
        path[place], earliest = None, min(place, earliest)
        if not (parent := links[place][1]):
            break
        found = places.get(parent)
        place = found[max(bisect_left(found, place) - 1, 0)] if found else place
        if place in path:
            place = earliest - 1
            if place >= 0:
                report.repaired("broken link{s} (file order is used there)")
            else:
                report.left_out("link{s} to messages that are not in the file")
    return list(reversed(path))
