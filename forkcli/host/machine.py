"""What all the sessions of one process share of this machine."""

from collections.abc import Collection
from pathlib import Path

from forkcli import config
from forkcli.host import shell
from forkcli.host.approval import Approvals
from forkcli.host.project import Project
from forkcli.host.snapshots import Snapshots
from forkcli.host.workspace import Original, Pool


def snapshot_store() -> Snapshots:
    return Snapshots(config.data_folder() / "snapshots.git")


class Machine:
    def __init__(self, folder: Path, approvals: Approvals, secrets: Collection[str] = ()) -> None:
        """`secrets` names the environment variables that no command may see."""
        self.folder, self.approvals = folder, approvals
        self.environment = shell.environment(secrets)
        self.snapshots = snapshot_store()
        self.project = Project(folder, self.snapshots)
        self.original = Original(self.project)
        self.pool = Pool(self.project, self.snapshots)
