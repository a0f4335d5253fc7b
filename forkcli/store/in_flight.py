"""What the requests in flight have cost so far, kept on disk so that a crash cannot erase it from the bill.

It is a log beside the session's other state, not records in the session, because nearly every entry is soon replaced
by the real charge. Each line is a request's number and its charge so far, or null once it has ended.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import BinaryIO

import msgspec

from forkcli.protocol.records import Charge
from forkcli.store import index, validation

_DECODER = msgspec.json.Decoder(tuple[int, Charge | None])


class InFlight:
    """Only the holder of the session file's lock may use it."""

    def __init__(self, session_id: str, session_file: Path) -> None:
        # Copies of a session file share its id, so the log is named after the file's path.
        name = hashlib.sha256(os.fsencode(session_file.resolve())).hexdigest()[:16]
        self.path = index.state_folder(session_id) / f"in-flight-{name}.jsonl"
        self._file: BinaryIO | None = None
        self._open: set[int] = set()

    def left_by_crash(self) -> list[Charge]:
        latest: dict[int, Charge | None] = {}
        with contextlib.suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # the last line may be cut short
                    number, latest[number] = _DECODER.decode(line)
        return [charge for charge in latest.values() if charge and validation.is_valid(charge)]

    def note(self, number: int, charge: Charge) -> None:
        self._append(number, charge)
        self._open.add(number)

    def end(self, number: int) -> None:
        if self._file and number in self._open:
            self._open.remove(number)
            with contextlib.suppress(OSError):  # at worst, a crash then counts this request twice
                self._append(number, None)

    def clear(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
        with contextlib.suppress(OSError):
            self.path.unlink()

    def _append(self, number: int, charge: Charge | None) -> None:
        if self._file is None:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = self.path.open("wb", buffering=0)
        self._file.write(msgspec.json.encode((number, charge)) + b"\n")
