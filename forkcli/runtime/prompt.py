"""The system prompt. It is built once for a session and saved with it."""

import datetime
import platform
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from forkcli import config
from forkcli.project import front_matter
from forkcli.project.roles import load_role, role_paths
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError
from forkcli.workspace.git import repository_top

_ENVIRONMENT = "\n\n# Environment\n\n"
_EXTRA = "\n\n# Further instructions from the user\n\n"
Warn = Callable[[str], None]


def system_prompt(folder: Path, tools: Collection[str], warn: Warn) -> str:
    sections = {
        "Roles\n\nFor `exec`, and for the `exec` and `role` of `fork`:": "\n".join(_roles(folder, tools, warn)),
        "Skills\n\nWhen one fits the task, read its file and follow it:": "\n".join(_skills(folder, warn)),
        "Notes from the user and the project": "\n\n".join(_notes(folder, warn)),
    }
    parts = [Path(__file__).with_name("system.md").read_text("utf-8").strip()]
    parts += [f"# {heading}\n\n{body}" for heading, body in sections.items() if body]
    environment = f"The project's folder is {folder}, on {platform.system()}. This began on {datetime.date.today()}."
    return clean("\n\n".join(parts) + _ENVIRONMENT + environment)


def with_server_instructions(system: str, instructions: str) -> str:
    before, heading, after = system.rpartition(_ENVIRONMENT)
    return (
        f"{before}\n\n# How MCP servers say to use their tools\n\n{instructions}{heading}{after}"
        if instructions
        else system
    )


def with_extra(system: str, extra: str) -> str:
    return f"{system}{_EXTRA}{clean(extra)}" if extra.strip() else system


def split_extra(system: str) -> tuple[str, str]:
    """The prompt as it was built, and what the user appended."""
    before, heading, after = system.partition(_ENVIRONMENT)
    rest, _, extra = after.partition(_EXTRA)
    return before + heading + rest, extra


def instructions_in(system: str) -> str:
    """The part whose change is worth a reload."""
    return split_extra(system)[0].rpartition(_ENVIRONMENT)[0]


def skill_folders(folder: Path) -> list[Path]:
    places = (place / name for place in _from_the_top(folder) for name in (".claude", ".agents", config.PROJECT_FOLDER))
    top = repository_top(folder)
    inside = [skills for place in places if (skills := place / "skills").resolve().is_relative_to(top)]
    return [config.settings_folder() / "skills", *inside]


def _from_the_top(folder: Path) -> list[Path]:
    top = repository_top(folder)
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def _notes(folder: Path, warn: Warn) -> Iterator[str]:
    for place in (config.settings_folder(), *_from_the_top(folder)):
        if path := next(filter(Path.is_file, (place / "AGENTS.md", place / "CLAUDE.md")), None):
            try:
                if text := front_matter.read_markdown(path, folder).strip():
                    yield f"## {path}\n\n{text}"
            except BadInputError as error:
                warn(str(error))


def _skills(folder: Path, warn: Warn) -> Iterator[str]:
    found = {path.parent.name: path for place in skill_folders(folder) for path in sorted(place.glob("*/SKILL.md"))}
    for name, path in found.items():
        try:
            skill = front_matter.read(path, folder)
            about = skill.text("description") or skill.body.partition("\n")[0]
            yield f"- {skill.text('name') or name} ({path}): {about[:1024]}"
        except BadInputError as error:
            warn(str(error))


def _roles(folder: Path, tools: Collection[str], warn: Warn) -> Iterator[str]:
    for name in sorted(role_paths(folder)):
        try:
            role = load_role(folder, name, tools)
            variables = f" (variables: {', '.join(unset)})" if (unset := role.unset({})) else ""
            yield f"- {name}: {role.description}{variables}".removesuffix(": ")
        except BadInputError as error:
            warn(str(error))
