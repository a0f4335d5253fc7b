"""The sessions on this machine, and the ways that a user names one. To start fast, the reader is imported late."""

import contextlib
import fcntl
import mmap
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from forkcli import config
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.records import Header

_HEADER = msgspec.json.Decoder(Header)
_HEADER_BYTES = 4096


@dataclass(slots=True)
class Listing:
    location: str
    header: Header
    modified: float

    @property
    def path(self) -> Path:
        return Path(self.location)

    def summary(self) -> dict[str, object]:
        header = self.header
        shown = {name: getattr(header, name) for name in ("id", "name", "title", "folder", "model", "source")}
        return shown | {"session": self.location, "modified": round(self.modified, 3)}


def sessions_folder() -> Path:
    return config.data_folder() / "sessions"


def state_folder(session: str) -> Path:
    """What this machine keeps for a session outside its file."""
    return config.data_folder() / "state" / session


def forget_state(session: str) -> None:
    shutil.rmtree(state_folder(session), ignore_errors=True)


def new_id() -> str:
    return os.urandom(5).hex()


def path_of(session: str) -> Path:
    return sessions_folder() / f"{session}.json"


def listings() -> Iterator[Listing]:
    """Newest first. Only each file's first record is read."""
    for modified, location in sorted(_files(), reverse=True):
        try:
            yield Listing(location, _header(location), modified)
        except (OSError, BadInputError):
            continue


def latest(folder: Path, *, skip_fresh_forks: bool = False, prefer_chat: bool = False) -> Path:
    maps = []
    for listing in listings():
        header = listing.header
        fresh_fork = header.source is not None and not header.source.format and not header.resumed
        if header.folder == clean(str(folder)) and not (skip_fresh_forks and fresh_fork):
            if not (prefer_chat and _ends_in_a_map(listing.path)):
                return listing.path
            maps.append(listing.path)
    if maps:
        return maps[0]
    raise BadInputError(f"There is no session for {folder} yet. Start one with `forkagent chat`, or name one.")


def _ends_in_a_map(path: Path) -> bool:
    """Whether the user's last word in it was `forkagent map`. Each record is a line, so no parsing is needed."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:  # noqa: SIM117
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.rfind(b'\n{"type":"map",') > data.rfind(b'"kind":"prompt"')
    return False


def latest_siblings(folder: Path) -> list[Path]:
    """The sessions that the latest `forkagent fork` made. If it made one, all forks from the same message."""
    forks = [(e, e.header.source) for e in listings() if e.header.folder == clean(str(folder)) and e.header.source]
    forks = sorted(((each, source) for each, source in forks if source.batch), key=lambda fork: fork[0].header.time)
    if not forks:
        raise BadInputError("There are no branches in this folder. Make some with `forkagent fork`, or name sessions.")
    newest = forks[-1][1]
    batch = [each.path for each, source in forks if source == newest]
    same_origin = [each.path for each, source in forks if replace(source, batch=newest.batch) == newest]
    return batch if len(batch) > 1 else same_origin


def mentions(listing: Listing, text: str) -> bool:
    """Whether the session's name or a message holds this text, in any letter case."""
    from forkcli.store import reader

    wanted = text.casefold()
    if wanted in f"{listing.header.name}\n{listing.header.title}".casefold():
        return True
    try:
        data = reader.read_bytes(listing.path)
        # Most files are ruled out by their bytes, without being parsed.
        if wanted.isascii() and data.startswith(b"[\n{") and msgspec.json.encode(wanted)[1:-1] not in data.lower():
            return False
        messages = reader.parse(data, listing.location).session.messages.values()
    except BadInputError:
        return False
    return any(wanted in f"{each.text}{[call['input'] for call in each.calls]}".casefold() for each in messages)


def is_open(path: Path) -> bool:
    """Whether a running forkagent has this session."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def delete(path: Path) -> str | None:
    """Delete a session file and its saved tool output. Returns its id, unless another file here has that too."""
    from forkcli.store import reader
    from forkcli.store.file import SessionFile

    session = reader.read(path).session.header.id
    with contextlib.closing(SessionFile(path)) as file:
        file.lock(os.O_RDONLY)
        path.unlink()
    path.with_name(f"{path.name}.damaged").unlink(missing_ok=True)
    if path_of(session).exists():
        return None
    forget_state(session)
    return session


def find(name: str) -> Path:
    """The file for a path, an id, the unique start of an id, or a session's name."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (the Path method raises on an unknown user)
    if not name or os.path.lexists(path):
        return path.resolve()
    if "/" in name or name.endswith((".json", ".jsonl")):
        raise BadInputError(f"There is no file {name}. `forkagent list` shows the saved sessions.")
    found = [Path(location) for _, location in _files() if location.rpartition("/")[2].startswith(name)]
    found = found or [listing.path for listing in listings() if listing.header.name == name]
    if not found:
        raise BadInputError(f"No session or file is called {name!r}. `forkagent list` shows the saved sessions.")
    if len(found) > 1:
        ids = ", ".join(sorted(path.stem for path in found)[:5])
        raise BadInputError(f"{name!r} fits {len(found)} sessions ({ids}). Give more of the id.")
    return found[0]


def _files() -> Iterator[tuple[float, str]]:
    if sessions_folder().is_dir():
        with os.scandir(sessions_folder()) as entries:
            yield from ((e.stat().st_mtime, e.path) for e in entries if e.name.endswith(".json") and e.is_file())


def _header(location: str) -> Header:
    descriptor = os.open(location, os.O_RDONLY)
    try:
        return _HEADER.decode(os.read(descriptor, _HEADER_BYTES)[2:].partition(b",\n")[0])
    except (msgspec.DecodeError, UnicodeError):  # saved again by some other program
        from forkcli.store import reader

        return reader.read(Path(location)).session.header
    finally:
        os.close(descriptor)
