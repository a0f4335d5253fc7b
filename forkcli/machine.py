"""What all the sessions of one process share of this machine."""

from collections.abc import Collection
from pathlib import Path

from forkcli.approval.queue import Approvals
from forkcli.sandbox import shell
from forkcli.workspace.kinds import Original, Pool
from forkcli.workspace.project import Project
from forkcli.workspace.snapshots import snapshot_store


class Machine:
    def __init__(self, folder: Path, approvals: Approvals, secrets: Collection[str] = ()) -> None:
        """`secrets` names the environment variables that no command may see."""
        self.folder, self.approvals = folder, approvals
        self.environment = shell.environment(secrets)
        self.snapshots = snapshot_store()
        self.project = Project(folder, self.snapshots)
        self.original = Original(self.project)
        self.pool = Pool(self.project, self.snapshots)
