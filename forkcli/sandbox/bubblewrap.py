"""bubblewrap: a shell that sees the machine read-only, with no network, no sockets and no credentials."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from forkcli import config
from forkcli.sandbox.policy import Mount, Policy

_CREDENTIALS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".npmrc", ".pypirc", ".pgpass",
    ".git-credentials", ".password-store", ".claude", ".claude.json", ".codex", ".pi", ".config/anthropic",
    ".config/gh", ".config/gcloud", ".config/git/credentials", ".cargo/credentials.toml", ".cache/huggingface/token",
    ".local/share/keyrings",
)  # fmt: skip
_BASE = [
    "bwrap", "--die-with-parent", "--unshare-all", "--cap-drop", "ALL",
    "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp",
]  # fmt: skip


@functools.cache
def works() -> bool:
    """Found out by running it: some systems have the program and forbid it."""
    return _runs([])


@functools.cache
def overlays_work() -> bool:
    """They need bubblewrap 0.11 and a kernel that allows them."""
    config.data_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=config.data_folder(), ignore_cleanup_errors=True) as scratch:
        (lower := Path(scratch, "lower")).mkdir()
        return _runs(overlay(lower, Path(scratch), Path("/tmp")))


def overlay(lower: Path, private: Path, place: Path) -> list[str]:
    """Show `lower` at `place`, with writes going to `private`."""
    for name in ("upper", "work"):
        (private / name).mkdir(parents=True, exist_ok=True)
    return ["--overlay-src", str(lower), "--overlay", str(private / "upper"), str(private / "work"), str(place)]


def wrap(argv: list[str], policy: Policy) -> list[str]:
    """`mounts` come last, so they may lie inside a folder that is hidden."""
    hidden = [Path.home() / name for name in _CREDENTIALS] + [config.data_folder(), config.settings_folder()]
    hidden += map(Path, filter(None, [os.environ.get("ANTHROPIC_CONFIG_DIR"), "/run", "/var/tmp"]))
    covers = []
    for path in dict.fromkeys(path.resolve() for path in hidden if path.exists()):
        covers += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
    if policy.network:
        resolver = str(Path("/etc/resolv.conf").resolve())
        covers += ["--share-net", "--ro-bind-try", resolver, resolver]
    mounts = [argument for mount in policy.mounts for argument in _mount(mount)]
    return [*_BASE, *covers, *mounts, "--setenv", "TMPDIR", "/tmp", "--chdir", str(policy.folder), "--", *argv]


def _mount(mount: Mount) -> list[str]:
    if mount.private and mount.source.is_dir() and overlays_work():
        return overlay(mount.source, mount.private, mount.target)
    return ["--bind-try" if mount.writable else "--ro-bind-try", str(mount.source), str(mount.target)]


def _runs(arguments: list[str]) -> bool:
    try:
        return not subprocess.run([*_BASE, *arguments, "true"], capture_output=True, timeout=10, check=False).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
