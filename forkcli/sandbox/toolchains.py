"""Where the user's compilers, interpreters and package caches are, so that they work with the home folder hidden."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# Where a tool keeps logins or history beside its packages, only the packages are named.
_IN_HOME = (
    ".pyenv", ".nvm", ".fnm", ".volta", ".nodenv", ".rbenv", ".rvm", ".gem", ".goenv", ".jenv", ".asdf", ".sdkman",
    ".rustup", ".cargo", ".ghcup", ".opam", ".elan", ".rye", ".bun", ".deno", ".juliaup", ".virtualenvs",
    ".tool-versions", ".python-version", ".nvmrc", ".node-version", ".ruby-version",
    ".conda/envs", ".conda/pkgs", ".pixi/envs", ".npm/_cacache", ".npm/_npx", ".yarn/berry/cache", ".pnpm-store",
    ".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/jdks", ".ivy2/cache",
    ".nuget/packages", ".cabal/packages", ".cabal/store", ".stack/programs", ".stack/snapshots",
    ".julia/packages", ".julia/artifacts", ".julia/juliaup", ".pub-cache/hosted", ".hex/packages", "go/pkg/mod",
    ".local/lib", ".local/pipx/venvs", ".local/pipx/shared",
)  # fmt: skip
_IN_XDG_FOLDERS = {
    ("XDG_DATA_HOME", ".local/share"): (
        "uv/python", "uv/tools", "pipx/venvs", "pipx/shared", "virtualenvs", "hatch/env", "mise", "fnm", "pnpm", "gem",
    ),
    ("XDG_CACHE_HOME", ".cache"): (
        "pip", "uv", "pypoetry", "pre-commit", "yarn", "pnpm", "node/corepack", "node-gyp", "deno", "composer",
        "coursier", "ms-playwright",
    ),
    ("XDG_CONFIG_HOME", ".config"): ("git/ignore", "git/attributes", "mise/config.toml"),
}  # fmt: skip
_PATH_VARIABLES = (
    "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "NVM_DIR", "FNM_DIR", "VOLTA_HOME", "PNPM_HOME", "RBENV_ROOT",
    "GEM_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "SDKMAN_DIR", "JAVA_HOME", "DOTNET_ROOT", "RUSTUP_HOME",
    "CARGO_HOME", "GOROOT", "GOMODCACHE", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "PIP_CACHE_DIR",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
# A folder with one of these holds an installation and nothing else: a venv, conda, Go or a JDK.
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/jvm.cfg")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include")
_MAX_LINKS = 40


def find(homes: Iterable[Path], projects: Iterable[Path], hidden: frozenset[Path]) -> set[Path]:
    """Paths as programs name them, with links not yet followed. `projects` may hold virtual environments."""
    homes = tuple(homes)
    found = {Path(os.environ.get(name, "")) for name in _PATH_VARIABLES}
    for home in homes:
        found.update(home / name for name in _IN_HOME)
        for (variable, default), names in _IN_XDG_FOLDERS.items():
            found.update(Path(os.environ.get(variable) or home / default, name) for name in names)
    for folder in filter(Path.is_absolute, map(Path, os.get_exec_path())):
        with contextlib.suppress(OSError):
            found |= _reached_from(folder, folder.stat().st_mtime_ns, homes, hidden)
    for project in projects:
        with contextlib.suppress(OSError):
            for name in os.listdir(project):  # noqa: PTH208 (ten times as fast as a glob)
                if os.access(f"{project}/{name}/pyvenv.cfg", os.F_OK):
                    found.update(_base_interpreter(project / name, homes))
    return {path for path in found if path.is_absolute() and os.access(path, os.F_OK)}


def links_to(path: Path) -> Iterator[tuple[Path, Path]]:
    """Each link that is followed to reach a path, and its text."""
    reached, remaining, followed = Path("/"), list(path.parts), 0
    while remaining and followed < _MAX_LINKS:
        step = reached.parent if (part := remaining.pop(0)) == ".." else reached / part
        try:
            text = step.readlink()
        except OSError:
            reached = step
            continue
        yield step, text
        remaining[:0] = text.parts
        followed += 1


@functools.lru_cache(maxsize=256)
def _reached_from(folder: Path, _modified: int, homes: tuple[Path, ...], hidden: frozenset[Path]) -> frozenset[Path]:
    """A folder of PATH, and what its links and scripts lead to. It is read again once a program is added."""
    personal = not hidden.isdisjoint(folder.resolve().parents)
    programs = {path for path in folder.iterdir() if (personal or path.is_symlink()) and _is_program(path)}
    if personal:
        programs |= {interpreter for path in programs for interpreter in _interpreter(path)}
    folders, found = {folder, folder.resolve()}, set()
    for program in programs:
        stops = [link for link, _ in links_to(program)] + [program.resolve()]
        # List only programs that lead into a hidden folder, since each mount slows every command.
        if any(stop.parent != folder and not hidden.isdisjoint(stop.parents) for stop in stops):
            found.add(program)
            folders.update(path.parent for path in (program, *stops) if path.parent.name == "bin")
    for each in folders:
        found.update(_installation(each, homes), _base_interpreter(each.parent, homes))
    return frozenset(found)


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _interpreter(script: Path) -> list[Path]:
    named = re.match(r"#! *(/[^\s\0]+)", _start_of(script))
    return [Path(named[1])] if named and _is_program(Path(named[1])) else []


def _installation(folder: Path, homes: tuple[Path, ...]) -> Iterator[Path]:
    """A folder of programs, and what they load. The folder above may hold the user's other work."""
    yield folder
    prefix = folder.parent
    if folder.name not in ("bin", "sbin"):
        return
    if any(os.path.lexists(prefix / mark) for mark in _INSTALLATION_MARKS):
        yield prefix
    yield from (prefix / name for name in _BESIDE_BIN)
    if not any(prefix.resolve() in (home.resolve(), (home / ".local").resolve()) for home in homes):
        yield prefix / "share"  # ~/.local/share holds every application's data


def _base_interpreter(venv: Path, homes: tuple[Path, ...]) -> Iterator[Path]:
    if named := re.search(r"(?m)^home *= *(/[^\0\r\n]*/bin)/?\s*$", _start_of(venv / "pyvenv.cfg")):
        yield from _installation(Path(named[1]), homes)
        if _is_program(python := venv / "bin" / "python"):
            yield python
            if (folder := python.resolve().parent).name == "bin":
                yield from _installation(folder, homes)


def _start_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(2048))
    return ""
