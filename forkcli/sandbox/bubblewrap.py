"""bubblewrap: a shell that sees the machine read-only, with no network, no sockets and no credentials."""

import asyncio
import functools
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from forkcli import config
from forkcli.sandbox import environment, seccomp
from forkcli.sandbox.layers import Cover, Layer, Link, layers
from forkcli.sandbox.namespace import Namespace
from forkcli.sandbox.policy import Mount, Policy
from forkcli.sandbox.sandbox import Invocation
from forkcli.sandbox.shell import Completed

_BASE = ["bwrap", "--die-with-parent", "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
_OWN_DEVICES = ["--dev", "/dev", "--proc", "/proc"]


class Bubblewrap:
    confines = remaps_paths = True
    warning = advice = ""

    async def run(self, invocation: Invocation, policy: Policy) -> Completed:
        variables = environment.without_secrets(invocation.variables, policy.passed_variables)
        with seccomp.descriptor() as descriptor:
            argv = await asyncio.to_thread(wrap, invocation.argv, policy, descriptor)
            # It starts at /, since on a worker the policy's folder may exist only inside the sandbox.
            return await replace(invocation, argv=argv, variables=variables).run(Path("/"), [descriptor])


@functools.cache
def works() -> bool:
    """Found out by running it: some systems have the program and forbid it."""
    return seccomp.supported() and runs([])


@functools.cache
def overlays_work() -> bool:
    """They need bubblewrap 0.11 and a kernel that allows them."""
    config.data_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=config.data_folder(), ignore_cleanup_errors=True) as scratch:
        (lower := Path(scratch, "lower")).mkdir()
        return works() and runs(overlay(lower, Path(scratch), Path("/tmp")))


def overlay(lower: Path, private: Path, place: Path) -> list[str]:
    """Show `lower` at `place`, with writes going to `private`."""
    for name in ("upper", "work"):
        (private / name).mkdir(parents=True, exist_ok=True)
    return ["--overlay-src", str(lower), "--overlay", str(private / "upper"), str(private / "work"), str(place)]


def wrap(argv: list[str], policy: Policy, filter_descriptor: int) -> list[str]:
    """The process must inherit `filter_descriptor`, which is from `seccomp.descriptor`."""
    options = ["--seccomp", str(filter_descriptor), "--setenv", "TMPDIR", "/tmp", "--chdir", str(policy.folder)]
    if policy.network:
        options.append("--share-net")
    stack, enter = layers(policy), list[str]()
    if namespace := policy.namespace:
        stack = [
            replace(each, source=namespace.inside(each.source)) if isinstance(each, Mount) else each for each in stack
        ]
        enter = namespace.enter()
    # A project that is / would bring the machine's own /dev and /proc back, so ours go on after it.
    at_root = [argument for layer in stack if layer.target == Path("/") for argument in _arguments(layer)]
    below = [argument for layer in stack if layer.target != Path("/") for argument in _arguments(layer)]
    return [*enter, *_BASE, *at_root, *_OWN_DEVICES, *below, *options, "--", *argv]


def _arguments(layer: Layer) -> list[str]:
    if isinstance(layer, Cover):
        return ["--tmpfs", str(layer.target)] if layer.folder else ["--ro-bind", "/dev/null", str(layer.target)]
    if isinstance(layer, Link):
        return ["--symlink", str(layer.text), str(layer.target)]
    if layer.private and layer.source.is_dir() and overlays_work():
        return overlay(layer.source, layer.private, layer.target)
    return ["--bind-try" if layer.writable else "--ro-bind-try", str(layer.source), str(layer.target)]


def runs(arguments: list[str], namespace: Namespace | None = None) -> bool:
    enter = namespace.enter() if namespace else []
    try:
        with seccomp.descriptor() as descriptor:
            done = subprocess.run(
                [*enter, *_BASE, *_OWN_DEVICES, "--tmpfs", "/tmp", "--seccomp", str(descriptor), *arguments, "true"],
                env=environment.inherited(), pass_fds=[descriptor], capture_output=True, timeout=10, check=False,
            )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
