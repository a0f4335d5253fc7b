"""List and search the files that match a glob.

    walker.py LISTER PROJECT COPY glob|grep PATH GLOB [REGEX CASELESS CONTEXT]

LISTER is the ripgrep command that lists a folder's files. If it is empty, they are found here, as ripgrep would.
Unless COPY is empty, that folder is read in place of PROJECT, and its files are named as if they were there.
stdin is a JSON list of the files and folders to leave out.
"""

import io
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

Rules = list[tuple[Path, GitIgnoreSpec]]
_LONGEST_LINE = 400
_BRACKETS = re.compile(r"(?<!\\)(\[\[\.\.\.[^]/]+\]\]|\[[^]/]+\])")
_MOST_BRACKETS = 6  # each doubles the patterns


def files(top: Path, glob: str, lister: list[str], project: Path, copy: Path | None) -> Iterator[tuple[Path, Path]]:
    """Each file's name, and where it is."""
    globs = _alternatives(glob.removeprefix("./") or "*")
    wanted = GitIgnoreSpec.from_lines(reading for each in globs for reading in _readings(each))
    for name, path in _with_copy(top, lister, project, copy) if copy else ((p, p) for p in _under(top, lister)):
        if name == top or wanted.match_file(name.relative_to(top)) or wanted.match_file(name):
            yield name, path


def _with_copy(top: Path, lister: list[str], project: Path, copy: Path) -> Iterator[tuple[Path, Path]]:
    inside = top.is_relative_to(project)
    for path in _under(copy / top.relative_to(project) if inside else copy, lister):
        yield project / path.relative_to(copy), path
    if not inside:
        yield from ((path, path) for path in _under(top, lister) if not any(map(path.is_relative_to, (project, copy))))


def _under(top: Path, lister: list[str]) -> Iterator[Path]:
    if not top.is_dir():
        return iter([top])
    return _listed(top, lister) if lister else _walk(top, top.resolve(), _rules_above(top.resolve()))


def _listed(top: Path, lister: list[str]) -> Iterator[Path]:
    listing = subprocess.run([*lister, "--files", "--null", "--", top], capture_output=True, check=False).stdout
    return map(Path, os.fsdecode(listing).split("\0")[:-1])


def _rules_above(top: Path) -> Rules:
    repository = next((n for n, each in enumerate([top, *top.parents]) if (each / ".git").exists()), len(top.parents))
    return [rule for folder in reversed(top.parents[:repository]) for rule in _rules_in(folder)]


def _alternatives(glob: str) -> list[str]:
    """*.{js,ts} is *.js and *.ts."""
    if not (braces := re.search(r"\{([^{}]*)\}", glob)):
        return [glob]
    choices = (glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(","))
    return [each for choice in choices for each in _alternatives(choice)]


def _readings(glob: str) -> Iterator[str]:
    """[lang] is a class of characters, but in many web projects it is a folder's own name."""
    parts = _BRACKETS.split(glob, maxsplit=_MOST_BRACKETS)
    choices = [[part] if place % 2 == 0 else _bracket_readings(part) for place, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))


def _bracket_readings(brackets: str) -> list[str]:
    literal = brackets.replace("[", "\\[").replace("]", "\\]")
    runs_backwards = any(first > last for first, last in re.findall(r"(?=(.)-(.))", brackets[1:-1]))  # as in [user-id]
    return [literal] if runs_backwards or brackets.startswith("[[.") else [brackets, literal]


def _rules_in(folder: Path) -> Rules:
    sources = filter(Path.is_file, (folder / ".git/info/exclude", folder / ".gitignore"))
    return [(folder, GitIgnoreSpec.from_lines(each.read_text("utf-8-sig", "replace").splitlines())) for each in sources]


def _walk(shown: Path, folder: Path, rules: Rules) -> Iterator[Path]:
    try:
        entries, rules = sorted(folder.iterdir()), rules + _rules_in(folder)
    except OSError:
        return
    for entry in entries:
        slash = "/" if entry.is_dir() else ""
        verdicts = (spec.check_file(f"{entry.relative_to(base)}{slash}").include for base, spec in reversed(rules))
        if entry.name == ".git" or entry.is_symlink() or next((v for v in verdicts if v is not None), False):
            continue
        if slash:
            yield from _walk(shown / entry.name, entry, rules)
        elif entry.is_file():
            yield shown / entry.name


def matches(name: Path, path: Path, pattern: re.Pattern[str], context: int) -> Iterator[str]:
    try:
        text = path.read_bytes().decode("utf-8-sig", "replace")
    except OSError:
        return
    lines = [] if "\0" in text[:8192] else text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    hits = {number for number, line in enumerate(lines) if pattern.search(line)}
    for number in sorted({n for hit in hits for n in range(max(hit - context, 0), min(hit + context + 1, len(lines)))}):
        mark = ":" if number in hits else "-"
        yield f"{name}{mark}{number + 1}{mark}{lines[number][:_LONGEST_LINE]}"


def main(
    lister: str,
    project: str,
    copy: str,
    mode: str,
    top: str,
    glob: str,
    expression: str = "",
    caseless: str = "0",
    context: str = "0",
) -> int:
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    hidden = set(map(Path, json.load(sys.stdin)))
    try:
        pattern = re.compile(expression, re.IGNORECASE if caseless else re.NOFLAG)
        for name, path in files(Path(top), glob, lister.split(), Path(project), Path(copy) if copy else None):
            if hidden and not hidden.isdisjoint([name, *name.parents]):
                continue
            for line in matches(name, path, pattern, int(context)) if mode == "grep" else [str(name)]:
                print(line)
    except (re.error, ValueError) as error:
        print(f"The pattern is not valid: {error}.")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
