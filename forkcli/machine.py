"""What all the sessions of one process share of this machine."""

import os
from collections.abc import Collection
from pathlib import Path

from forkcli import config
from forkcli.approval.queue import Approvals
from forkcli.sandbox import environment
from forkcli.workspace.kinds import Original, Pool
from forkcli.workspace.project import Project
from forkcli.workspace.snapshots import snapshot_store


class Machine:
    def __init__(self, folder: Path, approvals: Approvals, secrets: Collection[str] = ()) -> None:
        """`secrets` names the environment variables that no command may see."""
        self.folder, self.approvals = folder, approvals
        environment.guard_keys(secrets)
        self.environment = environment.for_commands()
        self.sandbox = config.load_config().sandbox
        self.snapshots = snapshot_store()
        self.project = Project(folder, self.snapshots)
        self.original = Original(self.project, self.snapshots)
        self.pool = Pool(self.project, self.snapshots)

    def readable(self) -> tuple[Path, ...]:
        """What a confined command may read beyond its files: the user's choice, and git's history. It blocks."""
        paths = [Path(os.path.expanduser(name)) for name in self.sandbox.paths]  # noqa: PTH111 (never raises)
        if self.project.git_folder:  # in a worktree or a submodule it lies outside the project
            paths += [self.project.shared_git_folder, *_alternates(self.project.shared_git_folder / "objects")]
        return tuple(paths)


def _alternates(objects: Path) -> list[Path]:
    """The folders that a clone made with --shared or --reference borrows its objects from."""
    listing = objects / "info" / "alternates"
    lines = os.fsdecode(listing.read_bytes()).splitlines() if listing.is_file() else []
    return [objects / line for line in lines if Path(os.path.realpath(objects / line)).name == "objects"]
