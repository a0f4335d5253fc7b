"""Run a command so that it always ends: no terminal, bounded output, and its whole process group stopped."""

import asyncio
import codecs
import contextlib
import os
import signal
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from forkcli.sandbox.progress_bars import LastFrames

SHOWN_BYTES = 30_000
MAX_SAVED_BYTES = 1 << 30
_GRACE_SECONDS = 1.0
_DRAIN_SECONDS = 0.2
# A watcher holds a pipe from us. If we die, even by SIGKILL, it reads the end of that pipe and kills the group.
_WATCHDOG = (
    'w=$1; shift; ( (trap "" TERM; read -r _ <&"$w"; kill -KILL 0) >/dev/null 2>&1 & ); eval "exec $w<&-"; exec "$@"'
)


@dataclass(frozen=True)
class Completed:
    code: int
    output: str
    ending: str  # finishes the sentence "The command …"


class Output:
    """A command's output. If it is too long to show, its start and end are kept and all of it goes to a file."""

    def __init__(self, new_file: Callable[[], Path], shown: int = SHOWN_BYTES) -> None:
        self._new_file, self._shown = new_file, shown
        self._held, self._tail, self._size = bytearray(), b"", 0
        self._file: BinaryIO | None = None
        self._where = "it could not be kept"

    def add(self, data: bytes) -> None:
        fitted = self._size <= self._shown
        self._size += len(data)
        self._tail = (self._tail + data)[-SHOWN_BYTES // 2 :]
        self._held += data if fitted else b""
        if self._shown < self._size <= MAX_SAVED_BYTES:
            try:
                if fitted:
                    self._file, data = (path := self._new_file()).open("wb", buffering=0), bytes(self._held)
                    self._where = f"the whole output is in {path}"
                if self._file:
                    self._file.write(data)
            except OSError as error:
                self._file, self._where = None, f"it could not be kept whole: {error.strerror}"

    def finish(self) -> str:
        if self._file:
            self._file.close()
        if self._size <= self._shown:
            return self._held.decode(errors="replace")
        head, tail = (part.decode(errors="replace") for part in (self._held[: SHOWN_BYTES // 2], self._tail))
        where = self._where + (f", up to {MAX_SAVED_BYTES >> 20} MB" if self._size > MAX_SAVED_BYTES else "")
        return f"{head}\n[… {self._size - SHOWN_BYTES:,} bytes left out; {where}]\n{tail}"


class Command:
    def __init__(
        self,
        new_file: Callable[[], Path],
        on_output: Callable[[str], None] = lambda _: None,
        *,
        exact: bool = True,
        shown: int = SHOWN_BYTES,
        errors: Output | None = None,
    ) -> None:
        """Unless the output must be `exact`, a progress bar leaves only its last frame. `errors` takes stderr apart."""
        self._frames = None if exact else LastFrames()
        self._new_file, self._on_output, self._errors = new_file, on_output, errors
        self._output = Output(new_file, shown)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take_output(self) -> str:
        """What it has printed since this was last called."""
        if self._frames:
            self._output.add(self._frames.finish())
            self._frames = LastFrames()
        output, self._output = self._output, Output(self._new_file)
        return output.finish()

    async def run(
        self,
        argv: list[str],
        folder: Path,
        variables: Mapping[str, str],
        stdin: str,
        timeout: float | None,
        descriptors: Collection[int] = (),
    ) -> Completed:
        with contextlib.ExitStack() as stack:
            with contextlib.ExitStack() as theirs:
                watched, held_open = os.pipe()
                theirs.callback(os.close, watched)
                stack.callback(os.close, held_open)
                sinks = [self._add, *([self._errors.add] if self._errors else [])]
                pipes = [_pipe(sink, stack, theirs) for sink in sinks]
                given = theirs.enter_context(tempfile.TemporaryFile())
                given.write(stdin.encode())
                given.seek(0)
                process = await asyncio.create_subprocess_exec(
                    *["bash", "-c", _WATCHDOG, "forkagent", str(watched), *argv],
                    stdin=given, stdout=pipes[0].writing, stderr=pipes[-1].writing, cwd=folder, env=variables,
                    pass_fds=[watched, *descriptors], start_new_session=True,
                )  # fmt: skip
            in_time = await _finish(process, timeout)
            with contextlib.suppress(TimeoutError):  # a process that left the group may hold the pipe for ever
                async with asyncio.timeout(_DRAIN_SECONDS):
                    for pipe in pipes:
                        await pipe.drained.wait()
        code = (process.returncode or 0) if in_time else 124
        ending = f"ended with status {code}" if in_time else f"was stopped after {timeout:g} seconds"
        return Completed(code, self.take_output(), ending)

    def _add(self, data: bytes) -> None:
        self._output.add(self._frames.feed(data) if self._frames else data)
        self._on_output(self._decoder.decode(data[-2000:]))


@dataclass(frozen=True)
class _Pipe:
    writing: int
    drained: asyncio.Event


def _pipe(sink: Callable[[bytes], None], ours: contextlib.ExitStack, theirs: contextlib.ExitStack) -> _Pipe:
    """`theirs` closes the end that the command writes to, and `ours` the end that is read."""
    loop, drained, (reading, writing) = asyncio.get_running_loop(), asyncio.Event(), os.pipe()
    theirs.callback(os.close, writing)
    ours.callback(os.close, reading)

    def read() -> None:
        if data := os.read(reading, 1 << 18):
            sink(data)
        else:
            loop.remove_reader(reading)
            drained.set()

    loop.add_reader(reading, read)
    ours.callback(loop.remove_reader, reading)
    return _Pipe(writing, drained)


async def _finish(process: asyncio.subprocess.Process, timeout: float | None) -> bool:
    """Whether it ended in time. Either way, and if we are cancelled, nothing of its group is left."""
    try:
        await asyncio.wait_for(process.wait(), timeout)
    except TimeoutError:
        return False
    finally:
        try:
            if process.returncode is None:
                _signal(process.pid, signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        finally:
            _signal(process.pid, signal.SIGKILL)
        await process.wait()
    return True


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
