"""Private copies of the project. They are pooled: resetting one writes only the files that differ."""

import contextlib
import fcntl
import os
import shutil
import stat
import time
from pathlib import Path

from forkcli.sandbox.choice import best_sandbox
from forkcli.sandbox.policy import Mount
from forkcli.workspace.checkout import Checkout
from forkcli.workspace.child_git import ChildGit, Starts
from forkcli.workspace.entries import make_folders
from forkcli.workspace.landing import Landing
from forkcli.workspace.project import Project, claim, pattern_for, try_lock
from forkcli.workspace.snapshots import Snapshots

MOST_IDLE = 16
IDLE_SECONDS = 7 * 86_400
_MOST_BORROWED = 200
_COPIED_BYTES = 1 << 20


class Copy:
    def __init__(
        self, project: Project, snapshots: Snapshots, base: str, tree: str, borrowed: list[str], starts: Starts
    ) -> None:
        """It holds `tree`, and its git has `base` as HEAD."""
        self._project, self._snapshots = project, snapshots
        self._state, self._lock = claim(project.state / "copies")
        (files := self._state / "files").mkdir(exist_ok=True)
        self.checkout = Checkout(snapshots, files, self._state, self._lock, project.private_contents)
        self.git = ChildGit(project, snapshots, files, self._state)
        self._landing = Landing(files, self._state / "landing" / "intent", snapshots, project.private_contents)
        try:
            for leftover in (files / ".git", self._state / "private", self._state / "landing"):
                remove(leftover)
            self.checkout.exclude(project.excludes + "".join(map(pattern_for, borrowed)))
            self.checkout.reset(base)
            self.git.create()
            self.git.begin_at(starts.get(base, self.git))
            if tree != base:
                self.checkout.reset(tree)
            shallow_first = sorted(borrowed, key=lambda name: name.count("/"))[:_MOST_BORROWED]
            self.borrowed = [name for name in shallow_first if self._borrow(name)]
            make_folders(files, f"{project.subfolder}/")
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)  # a process that is just being started would hold it past `close`
        self._lock.close()

    def snapshot(self) -> str:
        return self.checkout.snapshot([name for name in self.checkout.untracked() if not name.endswith("/")])

    def move(self, old: str, new: str) -> None:
        self._landing.run(old, new, keep=self._project.subfolder)
        self.checkout.note_landed(self._snapshots.changes(old, new))

    def mounts(self, *, read_only: bool) -> list[Mount]:
        """For the sandbox: this copy at the project's own path, with what it borrows in place."""
        root = self._project.root
        mounts = [Mount(self.checkout.files, root, writable=not read_only), *self.git.mounts()]
        for number, name in enumerate(self.borrowed):
            private = None if read_only else self._state / "private" / str(number)
            mounts.append(Mount(root / name, root / name, private=private))
        return mounts

    def _borrow(self, name: str) -> bool:
        """Small files are simply copied. True for what has to be mounted or linked."""
        source, place = self._project.root / name, self.checkout.files / name
        if os.path.lexists(place) or not os.path.lexists(source) or not make_folders(self.checkout.files, name):
            return False
        info = source.lstat()
        if source.is_symlink() or (stat.S_ISREG(info.st_mode) and info.st_size <= _COPIED_BYTES):
            shutil.copy2(source, place, follow_symlinks=False)
            return False
        if not best_sandbox().remaps_paths:
            place.symlink_to(source)
        return source.is_dir() or source.is_file()


def trim(projects: Path, *, most: int = MOST_IDLE) -> None:
    """Delete the copies that nobody holds and that are surplus or long unused, whichever process left them."""
    for folder in projects.glob("*/copies/*"):
        if lock := try_lock(folder):
            with lock:
                if int(folder.name) > most or time.time() - Path(lock.name).stat().st_mtime > IDLE_SECONDS:
                    for name in ("index", "files", "private"):
                        remove(folder / name)
    for objects in projects.glob("*/start-objects"):
        with contextlib.ExitStack() as stack:
            slots = list(objects.parent.glob("copies/*"))
            locks = [stack.enter_context(lock) for lock in map(try_lock, slots) if lock]
            if len(locks) == len(slots) and not any((slot / "files").exists() for slot in slots):
                remove(objects)


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for parent, folders, _ in os.walk(path):  # an overlay leaves folders that nobody may enter
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
