"""The user's git branch and uncommitted files, as the model is told of them."""

import subprocess
from pathlib import Path

from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import ForkagentError
from forkcli.workspace.git import git, repository_top, split

MOST_LINES = 20
_SECONDS = 2.0


def git_status(folder: Path) -> str:
    """Empty outside a repository, or where git fails or is slow. It blocks."""
    if not (repository_top(folder) / ".git").exists():
        return ""
    try:
        listing = git(
            "status", "--short", "--branch", "--no-renames", "--no-ahead-behind", "--ignore-submodules=all", "--", ".",
            folder=folder, variables=_settings(folder), timeout=_SECONDS,
        )  # fmt: skip
    except (ForkagentError, OSError, subprocess.TimeoutExpired):
        return ""
    branch, *files = listing.rstrip("\n").split("\n")
    more = [f"and {len(files) - MOST_LINES} more"] if len(files) > MOST_LINES else []
    return clean("\n".join(["git status, at this moment:", branch, *(files[:MOST_LINES] or ["(clean)"]), *more]))


def _settings(folder: Path) -> dict[str, str]:
    """`git status` runs a repository's filters on files that look changed, so each is switched off."""
    arguments = "config", "-z", "--name-only", "--get-regexp", r"^filter\."
    filters = split(git(*arguments, folder=folder, ok_statuses=(0, 1), timeout=_SECONDS))
    settings = dict.fromkeys(filters, "") | {"color.status": "never"}
    variables = {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_NO_LAZY_FETCH": "1"}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
