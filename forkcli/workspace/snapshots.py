"""Snapshots are git trees in a bare repository of our own. It owns its objects, and the user's is never written."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from forkcli import config
from forkcli.workspace.git import GitError, git, joined, split

_SETTINGS = "[core]\nbare = true\nfsync = none\nlooseCompression = 1\n[gc]\nauto = 0\n"
# Bytes are stored as they are, whatever the project's .gitattributes asks for.
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !merge !diff\n"
_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "forkagent"), ("EMAIL", "forkagent@localhost"))
}


@dataclass(frozen=True)
class Merged:
    tree: str  # with markers in the files that conflict
    conflicts: tuple[str, ...] = ()


class Snapshots:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        """Laid out by hand, which is safe to do twice at once and costs no process."""
        if not (self.path / "HEAD").exists():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("objects", "refs", "info"):
                (self.path / name).mkdir(exist_ok=True)
            (self.path / "config").write_text(_SETTINGS)
            (self.path / "info" / "attributes").write_text(_ATTRIBUTES)
            (self.path / "HEAD").write_text("ref: refs/heads/none\n")

    def git(self, *arguments: str, folder: Path | None = None, variables: Any = None, **options: Any) -> str:
        ours = {"GIT_DIR": str(self.path), "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", **_IDENTITY}
        return git(*arguments, folder=folder or self.path, variables=ours | (variables or {}), **options)

    def has(self, tree: str) -> bool:
        """A tree's name may come from a stranger's file. We never pack objects, so each is a file."""
        return bool(re.fullmatch("[0-9a-f]{40}", tree)) and (self.path / "objects" / tree[:2] / tree[2:]).is_file()

    def require(self, *trees: str) -> None:
        if not all(map(self.has, trees)):
            raise GitError("The snapshot of those files is not on this machine.")

    def pin(self, session: str, tree: str) -> None:
        """Keep a tree for as long as the session."""
        if self.has(tree) and not (ref := self.path / "refs" / "sessions" / session / tree).exists():
            ref.parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(f"{tree}\n")

    def forget(self, session: str, *, grace: str) -> bool:
        """Delete what only this session kept, but for objects younger than `grace`, which a snapshot may be writing."""
        if not (folder := self.path / "refs" / "sessions" / session).is_dir():
            return False
        shutil.rmtree(folder)
        self.git("prune", f"--expire={grace}")
        return True

    def changed(self, old: str, new: str) -> tuple[str, ...]:
        return () if old == new else tuple(split(self.git("diff-tree", "-r", "-z", "--name-only", old, new)))

    def diff(self, old: str, new: str, paths: Collection[str] = (), *, binary: bool = False) -> str:
        options = ["-r", "-p", "-M", *["--binary"] * binary]
        return self.git("diff-tree", *options, old, new, "--", *paths, variables={"GIT_LITERAL_PATHSPECS": "1"})

    def commit(self, tree: str, *parents: str, message: str = "Files at the fork") -> str:
        return self.git("commit-tree", tree, "-m", message, *(f"-p{parent}" for parent in parents)).strip()

    def merge(self, base: str, ours: str, theirs: str) -> Merged:
        """Three-way. It changes no file."""
        if base in (ours, theirs) or ours == theirs:
            return Merged(theirs if ours == base else ours)
        root = self.commit(base)
        sides = [self.commit(tree, root) for tree in (ours, theirs)]
        try:
            listing = self.git("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides, fine=(0, 1))
        except GitError as error:
            raise GitError(f"Merging needs git 2.38 or later ({error}).") from None
        tree, *conflicts = split(listing)
        return Merged(tree, tuple(dict.fromkeys(conflicts)))

    def restore(self, tree: str, paths: Collection[str], source: str) -> str:
        """`tree`, with these paths as they are in `source`."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LITERAL_PATHSPECS": "1"}
            kept = split(self.git("ls-tree", "-r", "-z", source, "--", *paths, variables=index))
            self.git("read-tree", tree, variables=index)
            entries = [f"0 {'0' * 40}\t{path}" for path in paths] + kept
            self.git("update-index", "-z", "--index-info", variables=index, stdin=joined(entries))
            return self.git("write-tree", variables=index).strip()


class Checkout:
    """A folder of files, and the index that remembers their sizes and times."""

    def __init__(self, snapshots: Snapshots, files: Path, state: Path, lock: IO[bytes]) -> None:
        self.files, self._snapshots, self._state, self._lock = files, snapshots, state, lock
        self._tree = ""
        # We hold the state folder's lock, so one of git's own was left by a crash.
        (state / "index.lock").unlink(missing_ok=True)

    def git(self, *arguments: str, **options: Any) -> str:
        variables = {
            "GIT_WORK_TREE": str(self.files), "GIT_INDEX_FILE": str(self._state / "index"), "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "core.excludesFile", "GIT_CONFIG_VALUE_0": str(self._state / "exclude"),
        }  # fmt: skip
        held = (self._lock.fileno(),)  # git outlives a kill -9 of ours, and nobody may take the folder until it ends
        return self._snapshots.git(*arguments, folder=self.files, variables=variables, holding=held, **options)

    def exclude(self, patterns: str) -> None:
        (self._state / "exclude").write_text(patterns, "utf-8", "surrogateescape")

    def untracked(self, timeout: float | None = None) -> list[str]:
        """A nested repository is listed as one name that ends in a slash."""
        return split(self.git("ls-files", "-z", "--others", "--exclude-standard", timeout=timeout))

    def ignored(self, names: Collection[str]) -> list[str]:
        return split(self.git("check-ignore", "-z", "--stdin", stdin=joined(names), fine=(0, 1)))

    def snapshot(self, new: Collection[str]) -> str:
        """Take in the new files named, and every change to those already known."""
        listing = split(self.git("diff-files", "-z", "--name-status"))
        changes = dict(zip(listing[1::2], listing[::2], strict=True)) | dict.fromkeys(new, "A")
        # Removals go first and apart, since one may now lie beyond a link, where git would not look.
        for option, removing in (("--force-remove", True), ("--remove", False)):
            if paths := [path for path, change in changes.items() if (change == "D") == removing]:
                self.git("update-index", "--add", "--replace", option, "-z", "--stdin", stdin=joined(paths))
        if changes or not self._tree:
            self._tree = self.git("write-tree").strip()
        return self._tree

    def forget(self) -> None:
        (self._state / "index").unlink(missing_ok=True)
        self._tree = ""

    def move(self, old: str, new: str) -> None:
        """Change the files that differ. git refuses, and changes nothing, if one has been edited since `old`."""
        paths = [self.files / name for name in self._snapshots.changed(old, new)]
        modes = {path: path.lstat().st_mode for path in paths if path.is_file() and not path.is_symlink()}
        self.git("read-tree", "-m", "-u", old, new)
        self._tree = new
        for path, mode in modes.items():  # git keeps only the executable bit
            with contextlib.suppress(OSError):
                if not path.is_symlink() and path.stat().st_mode & 0o100 == mode & 0o100:
                    path.chmod(mode)

    def reset(self, tree: str) -> None:
        """Hold exactly this tree. Files that are right already are not written again."""
        if (self._state / "index").exists() or any(self.files.iterdir()):
            self.git("clean", "-ffdxq")
        self.git("read-tree", "--reset", "-u", tree)
        self._tree = tree


def snapshot_store() -> Snapshots:
    return Snapshots(config.data_folder() / "snapshots.git")
