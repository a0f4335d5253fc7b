"""Puts text on the clipboard."""

import asyncio
import base64
import os
import shutil
import subprocess
from collections.abc import Callable

from forkcli.sandbox import environment

# Each with the variable that says its display is there.
_PROGRAMS = (("pbcopy", "HOME"), ("wl-copy", "WAYLAND_DISPLAY"), ("xclip -selection clipboard", "DISPLAY"))


async def copy(text: str, send: Callable[[str], None]) -> bool:
    """True if a program took it. Otherwise the terminal is asked, through `send`, and may decline unseen."""
    for program, variable in _PROGRAMS:
        command = program.split()
        if variable in os.environ and "SSH_TTY" not in os.environ and shutil.which(command[0]):
            quiet = subprocess.DEVNULL
            process = await asyncio.create_subprocess_exec(
                *command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=environment.inherited()
            )
            await process.communicate(text.encode())
            if process.returncode == 0:
                return True
    send(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07")
    return False
