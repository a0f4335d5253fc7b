"""Another process's mount namespace: how this process reaches its files, and how a command enters it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Namespace:
    pid: int

    def outside(self, path: Path) -> Path:
        """Our name for a path in there. `realpath` would lead it back out."""
        return Path(f"/proc/{self.pid}/root{path}")

    def inside(self, path: Path) -> Path:
        top = self.outside(Path("/"))
        return "/" / path.relative_to(top) if path.is_relative_to(top) else path

    def enter(self, folder: Path | None = None) -> list[str]:
        """The start of a command line that runs the rest in there."""
        start = [f"--wd={self.outside(self.inside(folder))}"] if folder else []
        return ["nsenter", f"--target={self.pid}", "--user", "--mount", "--preserve-credentials", *start, "--"]
