"""The best sandbox that works on this machine."""

from forkcli.sandbox import bubblewrap
from forkcli.sandbox.landlock import sandbox as landlock
from forkcli.sandbox.policy import Policy
from forkcli.sandbox.sandbox import Invocation, Sandbox
from forkcli.sandbox.shell import Completed


class NoSandbox:
    confines = remaps_paths = False
    warning = (
        "bubblewrap does not work here, nor does Landlock, so nothing confines the commands of read-only and isolated "
        "agents. Each needs approval, and could reach any file."
    )
    advice = ""

    async def run(self, invocation: Invocation, policy: Policy) -> Completed:
        return await invocation.run(policy.folder)


def best_sandbox() -> Sandbox:
    """The first call blocks while it tries them."""
    if bubblewrap.works():
        return bubblewrap.Bubblewrap()
    return landlock.Landlock() if landlock.works() else NoSandbox()
