"""Private copies of the project. They are pooled: resetting one writes only the files that differ."""

import fcntl
import os
import shutil
import stat
import time
from pathlib import Path

from forkcli.sandbox import bubblewrap
from forkcli.sandbox.policy import Mount
from forkcli.workspace.project import Project, claim, pattern_for, try_lock
from forkcli.workspace.snapshots import Checkout, Snapshots

MOST_IDLE = 16
IDLE_SECONDS = 7 * 86_400
_MOST_BORROWED = 200
_COPIED_BYTES = 1 << 20


class Copy:
    def __init__(self, project: Project, snapshots: Snapshots, tree: str, borrowed: list[str]) -> None:
        self._project, self._snapshots = project, snapshots
        self._state, self._lock = claim(project.state / "copies")
        (files := self._state / "files").mkdir(exist_ok=True)
        self.checkout = Checkout(snapshots, files, self._state, self._lock)
        try:
            for leftover in (files / ".git", self._state / "private"):
                remove(leftover)
            self.checkout.exclude(project.excludes + "".join(map(pattern_for, borrowed)))
            self.checkout.reset(tree)
            shallow_first = sorted(borrowed, key=lambda name: name.count("/"))[:_MOST_BORROWED]
            self.borrowed = [name for name in shallow_first if self._borrow(name)]
            self._make_repository(tree)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)  # a process that is just being started would hold it past `close`
        self._lock.close()

    def snapshot(self) -> str:
        return self.checkout.snapshot([name for name in self.checkout.untracked() if not name.endswith("/")])

    def mounts(self, *, read_only: bool) -> list[Mount]:
        """For the sandbox: this copy at the project's own path, with what it borrows in place."""
        root = self._project.root
        mounts = [
            Mount(self.checkout.files, root, writable=not read_only),
            Mount(self._objects, self._state / "objects"),
        ]
        if git_folder := self._project.git_folder:  # a submodule's .git is a file that points here
            mounts.append(Mount(git_folder / "modules", root / ".git" / "modules"))
        for number, name in enumerate(self.borrowed):
            private = None if read_only else self._state / "private" / str(number)
            mounts.append(Mount(root / name, root / name, private=private))
        return mounts

    @property
    def _objects(self) -> Path:
        return (self._project.shared_git_folder if self._project.git_folder else self._snapshots.path) / "objects"

    def _borrow(self, name: str) -> bool:
        """Small files are simply copied. True for what has to be mounted or linked."""
        source, place = self._project.root / name, self.checkout.files / name
        if os.path.lexists(place) or not os.path.lexists(source) or not place.parent.is_dir():
            return False
        info = source.lstat()
        if source.is_symlink() or (stat.S_ISREG(info.st_mode) and info.st_size <= _COPIED_BYTES):
            shutil.copy2(source, place, follow_symlinks=False)
            return False
        if not bubblewrap.works():
            place.symlink_to(source)
        return source.is_dir() or source.is_file()

    def _make_repository(self, tree: str) -> None:
        """A repository of its own that reads the user's objects, so `git log` and `git diff` work and harm nothing."""
        project, git_folder = self._project, self.checkout.files / ".git"
        for name in ("objects/info", "refs/heads", "info"):
            (git_folder / name).mkdir(parents=True)
        (self._state / "objects").unlink(missing_ok=True)
        (self._state / "objects").symlink_to(self._objects)
        (git_folder / "objects/info/alternates").write_bytes(os.fsencode(self._state / "objects") + b"\n")
        (git_folder / "config").write_bytes(os.fsencode(project.settings_for_copies))
        shutil.copy(self._state / "exclude", git_folder / "info")
        if project.git_folder is None:
            (git_folder / "HEAD").write_text(f"{self._snapshots.commit(tree)}\n")
            shutil.copy2(self._state / "index", git_folder)
            return
        (git_folder / "packed-refs").write_bytes(os.fsencode(project.ask("show-ref")))
        branch = project.ask("symbolic-ref", "HEAD")  # where refs are kept in tables, the file HEAD is a dummy
        (git_folder / "HEAD").write_bytes(os.fsencode(f"ref: {branch}" if branch else project.ask("rev-parse", "HEAD")))
        own = [project.git_folder / "index", *project.git_folder.glob("sharedindex.*")]
        for file in filter(Path.is_file, [*own, project.shared_git_folder / "shallow"]):
            shutil.copy(file, git_folder)


def trim(projects: Path, *, most: int = MOST_IDLE) -> None:
    """Delete the copies that nobody holds and that are surplus or long unused, whichever process left them."""
    for folder in projects.glob("*/copies/*"):
        if lock := try_lock(folder):
            with lock:
                if int(folder.name) > most or time.time() - Path(lock.name).stat().st_mtime > IDLE_SECONDS:
                    for name in ("index", "files", "private"):
                        remove(folder / name)


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for parent, folders, _ in os.walk(path):  # an overlay leaves folders that nobody may enter
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
