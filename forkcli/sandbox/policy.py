"""What a confined command may see and change. It is a plain value, which a sandbox then enforces."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from forkcli.sandbox.namespace import Namespace


@dataclass(frozen=True)
class Mount:
    """`source` appears at `target`. A source that does not exist is skipped."""

    source: Path
    target: Path
    writable: bool = False
    private: Path | None = None  # a folder that takes the writes, where the system has overlays


@dataclass(frozen=True)
class Policy:
    """Beyond its mounts, a command can read the system and the toolchains, and write only to a /tmp of its own."""

    folder: Path  # where it starts
    mounts: tuple[Mount, ...]  # in order, so a later one may lie inside an earlier one
    network: bool = False
    readable: tuple[Path, ...] = ()  # shown read-only even in a hidden folder, but never over a mount
    passed_variables: tuple[str, ...] = ()  # kept in the environment even if they look like secrets
    namespace: Namespace | None = None  # where a source is mounted; only for a sandbox that remaps paths

    def including(self, mounts: Iterable[Mount], readable: Iterable[Path]) -> "Policy":
        return replace(self, mounts=(*mounts, *self.mounts), readable=(*self.readable, *readable))
