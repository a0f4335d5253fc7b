"""What a tool may use of its session. One that drives a part of the kernel, such as `Forks`, is also given that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from forkcli.approval.queue import Approvals
from forkcli.kernel.workspaces import Workspaces
from forkcli.store.output_files import OutputFiles


@dataclass(frozen=True)
class ToolContext:
    folder: Path  # where relative paths start
    root: Path  # the top of the project, which holds `folder`
    environment: Mapping[str, str]  # for the programs that a tool starts
    workspaces: Workspaces
    approvals: Approvals
    output_files: OutputFiles  # for output that is too long to show
    warn: Callable[[str], None]
