"""Delete what a session left on this machine."""

from forkcli import config
from forkcli.workspace import copies
from forkcli.workspace.project import try_lock
from forkcli.workspace.snapshots import snapshot_store


def forget(session: str) -> None:
    """Delete the snapshots that only this session kept, and the idle copies, which may hold its files."""
    projects = config.data_folder() / "projects"
    locks = [try_lock(folder) for folder in projects.glob("*/indexes/*")]
    try:
        # A running forkagent may be writing objects that it has not yet pinned.
        if snapshot_store().forget(session, grace="now" if all(locks) else "1.hour.ago"):
            copies.trim(projects, most=0)
    finally:
        for lock in filter(None, locks):
            lock.close()
