"""What the rest of the program knows of a sandbox. To add one, implement `Sandbox` and list it in choice.py."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from forkcli.sandbox.policy import Policy
from forkcli.sandbox.shell import Command, Completed


@dataclass(frozen=True)
class Invocation:
    command: Command  # collects the output
    argv: list[str]
    variables: Mapping[str, str]
    stdin: str = ""
    timeout: float | None = None

    async def run(self, folder: Path, descriptors: Collection[int] = ()) -> Completed:
        """As it stands, with no sandbox."""
        return await self.command.run(self.argv, folder, self.variables, self.stdin, self.timeout, descriptors)


class Sandbox(Protocol):
    confines: bool  # it enforces a policy, so a command in it needs no approval
    remaps_paths: bool  # it can show a folder at another path, such as a copy at the project's
    warning: str  # tells the user what it cannot enforce
    advice: str  # tells a confined agent how its commands must differ

    async def run(self, invocation: Invocation, policy: Policy) -> Completed: ...
