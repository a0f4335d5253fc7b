"""A progress bar draws one line again and again. Only its last frame is worth a model's tokens."""

import re

_LONGEST_LINE = 1 << 16
_REDRAWN_LINE = re.compile(rb"^[^\r\n]*\r(?!\n).*", re.MULTILINE)
_INVISIBLE = re.compile(rb"\x1b\[[0-?]*[ -/]*(?:[@-~]|\Z)|\x1b\Z|\s")  # a read may end inside an escape code


class LastFrames:
    def __init__(self) -> None:
        self._open_line = b""
        self._dropped = 0

    def feed(self, data: bytes) -> bytes:
        """The lines that are now complete. The last is held, since it may be drawn again."""
        data = self._open_line + data
        if b"\r" in data:
            data = _REDRAWN_LINE.sub(self._last_frame, data)
        end = data.rfind(b"\n") + 1
        end = len(data) if len(data) - end > _LONGEST_LINE else end
        self._open_line = data[end:]
        return data[:end]

    def finish(self) -> bytes:
        """It says what was dropped, since a file with old Mac line ends looks just like a bar."""
        if not self._dropped:
            return self._open_line
        note = f"[Left out: {self._dropped:,} × text that a carriage return overwrote.]\n".encode()
        return self._open_line + (b"\n" if self._open_line else b"") + note

    def _last_frame(self, line: re.Match[bytes]) -> bytes:
        frames = line[0].split(b"\r")
        last = next((place for place in reversed(range(len(frames))) if _INVISIBLE.sub(b"", frames[place])), 0)
        self._dropped += last - frames[:last].count(b"")
        return b"\r".join(frames[last:])
