"""Puts text on the clipboard, and takes an image from it."""

import asyncio
import base64
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from forkcli import config
from forkcli.protocol.errors import ForkagentError
from forkcli.sandbox import environment

# Each with the variable that says its display is there.
_PROGRAMS = (("pbcopy", "HOME"), ("wl-copy", "WAYLAND_DISPLAY"), ("xclip -selection clipboard", "DISPLAY"))
_IMAGE_PROGRAMS = (
    (["osascript", "-e", "the clipboard as «class PNGf»"], "HOME"),
    (["wl-paste", "--no-newline", "--type", "image/png"], "WAYLAND_DISPLAY"),
    (["xclip", "-selection", "clipboard", "-target", "image/png", "-out"], "DISPLAY"),
)
_PASTE_SECONDS = 10
_KEPT_SECONDS = 7 * 86_400  # a session has its own copy once the prompt is sent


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


def save_image() -> Path:
    """Put the clipboard's image in a file."""
    commands = [command for command, variable in _IMAGE_PROGRAMS if variable in os.environ and shutil.which(command[0])]
    if not commands:
        raise ForkagentError(
            "No clipboard can be read here: that takes wl-paste or xclip. Type the image's path instead."
        )
    if not (data := next(filter(None, map(_png_from, commands)), None)):
        raise ForkagentError("The clipboard holds no image. Text is pasted with your terminal's own key.")
    (folder := config.data_folder() / "pasted").mkdir(mode=0o700, parents=True, exist_ok=True)
    for earlier in folder.glob("*.png"):
        with contextlib.suppress(OSError):
            if time.time() - earlier.stat().st_mtime > _KEPT_SECONDS:
                earlier.unlink()
    (path := folder / f"{hashlib.sha256(data).hexdigest()[:8]}.png").write_bytes(data)
    return path


def _png_from(command: list[str]) -> bytes | None:
    try:
        data = subprocess.run(
            command, input=b"", capture_output=True, env=environment.inherited(), timeout=_PASTE_SECONDS, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if spelled := re.match("«data PNGf([0-9A-F]+)»".encode(), data):  # as osascript prints bytes
        data = bytes.fromhex(spelled[1].decode())
    return data if data.startswith(b"\x89PNG") else None
