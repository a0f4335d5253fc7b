"""The folders in which a project and its user keep notes, roles, skills and commands."""

import itertools
import os
from pathlib import Path

from forkcli import config
from forkcli.workspace.git import repository_top

MOST_FILES = 1000  # below one such folder


def from_the_top(folder: Path) -> list[Path]:
    top = repository_top(folder)
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def users_claude(name: str) -> list[Path]:
    """That part of `~/.claude`, if the user has chosen to use it."""
    return [config.claude_folder() / name] if config.load_config().use_claude_settings else []


def in_project(folder: Path, *names: str) -> list[Path]:
    """These, in each folder from the top down. One that is a link out of the project is left out."""
    top = repository_top(folder)
    found = (place / name for place in from_the_top(folder) for name in names)
    return [path for path in found if Path(os.path.realpath(path)).is_relative_to(top)]


def markdown_below(place: Path) -> list[Path]:
    found = (Path(root, name) for root, _, names in os.walk(place) for name in names if name.lower().endswith(".md"))
    return sorted(itertools.islice(found, MOST_FILES))
