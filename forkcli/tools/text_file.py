"""A file's bytes as text, in such a way that an edit changes no byte that it was not asked to."""

import codecs
import re
from dataclasses import dataclass, replace

from forkcli.protocol.errors import ToolError

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# A byte that is not UTF-8 is held as a lone surrogate, and shown to the model as U+FFFD.
_STRAY = "[\udc80-\udcff\ufffd]"


@dataclass(frozen=True)
class TextFile:
    text: str = ""
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes, name: str) -> "TextFile":
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        try:
            text = data[len(mark) :].decode(_MARKS.get(mark, "utf-8"), "surrogateescape")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text[:8192]:
            raise ToolError(f"{name} is a binary file of {len(data):,} bytes, not text.")
        return cls(text, mark)

    def encode(self) -> bytes:
        return self.mark + self.text.encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")

    @property
    def has_stray_bytes(self) -> bool:
        return bool(re.search("[\udc80-\udcff]", self.text))

    def rewritten(self, content: str) -> "TextFile":
        """New content in this file's encoding and line ends."""
        self._refuse_to_mix(content)
        crlf = 2 * self.text.count("\r\n") > self.text.count("\n")
        content = content.removeprefix("\ufeff") if self.mark else content
        return replace(self, text=re.sub(r"\r?\n", "\r\n", content) if crlf else content)

    def edited(self, old: str, new: str, *, every: bool) -> "TextFile":
        """`old` matches whatever line ends the file has."""
        lines = (re.escape(line).replace("\ufffd", _STRAY) for line in re.split(r"\r?\n", old))
        matches = list(re.finditer(r"\r?\n".join(lines), self.text))
        if not matches:
            raise ToolError("`old` is not in the file. It must match exactly, white space too; read the file again.")
        if len(matches) > 1 and not every:
            where = ", ".join(str(self.text.count("\n", 0, match.start()) + 1) for match in matches[:8])
            raise ToolError(
                f"`old` is in the file {len(matches)} times (lines {where}). Give more of it, or set `all`."
            )
        pieces, position = [], 0
        for match in matches:
            pieces += [self.text[position : match.start()], self._replacement(match, new)]
            position = match.end()
        return replace(self, text="".join([*pieces, self.text[position:]]))

    def _replacement(self, match: re.Match[str], new: str) -> str:
        """A line that stays keeps its own bytes and line end. A new one takes the end of the line it replaces."""
        *old_parts, old_last = re.split(r"(\r?\n)", match[0])
        old_lines, ends = [*old_parts[::2], old_last], old_parts[1::2]
        shown = [re.sub(_STRAY, "\ufffd", line) for line in old_lines]
        following = self.text.find("\n", match.end())
        nearest = following if following >= 0 else self.text.rfind("\n")
        ends.append("\r\n" if self.text[max(nearest - 1, 0) : nearest + 1] == "\r\n" else "\n")
        result, place = [], 0
        for line in re.split(r"\r?\n", new):
            if line in shown[place:]:
                place = shown.index(line, place)
                result += [old_lines[place], ends[place]]
                place += 1
            else:
                self._refuse_to_mix(line)
                result += [line, ends[min(place, len(ends) - 1)]]
        return "".join(result[:-1])

    def _refuse_to_mix(self, new: str) -> None:
        if not new.isascii() and self.has_stray_bytes:
            raise ToolError(
                "The file is not UTF-8, so only ASCII can safely be written to it, and it was left alone. "
                "Edit around the other characters, or convert the file first."
            )
