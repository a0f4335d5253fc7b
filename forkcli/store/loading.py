"""Open any file that holds a conversation. Its content tells the format, never its name."""

from pathlib import Path

from forkcli.protocol.errors import BadInputError
from forkcli.store import reader
from forkcli.store.reader import Saved


def is_own(path: Path) -> bool:
    return reader.starts_a_session(reader.read_bytes(path, reader.HEAD_BYTES))


def refuse_to_overwrite(path: Path, *inputs: Path) -> None:
    if not path.is_file():
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise BadInputError(f"{path} is what this command reads, and would be overwritten. Name another file.")
    if is_own(path):
        raise BadInputError(f"{path} is a session, which this would overwrite. Name another file.")


def load(path: Path) -> Saved:
    data = reader.read_bytes(path)
    if reader.starts_a_session(data[: reader.HEAD_BYTES]):
        return reader.parse(data, str(path))
    from forkcli.store import importers

    return importers.parse(data, path)
