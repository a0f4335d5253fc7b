"""A project's own settings can run code and approve calls, so they wait until the user trusts them."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from forkcli import config
from forkcli.project.places import from_the_top
from forkcli.project.settings_file import SettingsFile
from forkcli.workspace.git import repository_top


def server_files(folder: Path) -> list[Path]:
    """Each .mcp.json from the repository's top down to this folder."""
    return [path for place in from_the_top(folder) if (path := place / ".mcp.json").is_file()]


def guarded_files(folder: Path) -> list[Path]:
    return [path for path in (*server_files(folder), folder / config.PROJECT_FOLDER / "config.toml") if path.is_file()]


def is_trusted(folder: Path) -> bool:
    return not guarded_files(folder) or _mark(folder).exists()


def trusts(folder: Path, file: SettingsFile) -> bool:
    return _mark_of(file).exists() or (file.path in guarded_files(folder) and is_trusted(folder))


def grant(folder: Path, files: Iterable[SettingsFile] = ()) -> None:
    for mark in (_mark(folder), *map(_mark_of, files)):
        _set(mark, folder)


def may_import(folder: Path, path: Path) -> bool:
    """Whether this project's notes may import that file from outside it."""
    return _import_mark(folder, path).exists()


def grant_imports(folder: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        _set(_import_mark(folder, path), folder)


def _set(mark: Path, folder: Path) -> None:
    mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mark.write_bytes(os.fsencode(folder))


def _import_mark(folder: Path, path: Path) -> Path:
    digest = hashlib.sha256(ascii(["import", str(repository_top(folder)), str(path)]).encode())
    return config.data_folder() / "trusted" / digest.hexdigest()


def _mark_of(file: SettingsFile) -> Path:
    """Only what the file grants counts, so a new deny rule or another of Claude Code's settings asks nothing."""
    digest = hashlib.sha256(ascii([str(file.path), *file.grants]).encode())
    return config.data_folder() / "trusted" / digest.hexdigest()


def _mark(folder: Path) -> Path:
    """Trust is in these files as they are: after a change, the user is asked again."""
    digest = hashlib.sha256()
    for path in guarded_files(folder):
        digest.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return config.data_folder() / "trusted" / digest.hexdigest()
