"""Role files: instructions, and the tools that an agent in that role may use."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from forkcli import config
from forkcli.project import front_matter
from forkcli.protocol import templates
from forkcli.protocol.errors import BadInputError
from forkcli.protocol.records import Role

_KEYS = ("description", "tools", "model", "workspace", "name")


@dataclass(frozen=True)
class RoleFile:
    name: str
    description: str
    tools: tuple[str, ...] | None
    model: str
    instructions: str
    read_only: bool = False

    def filled(self, variables: Mapping[str, str]) -> Role:
        return Role(self.name, self.tools, templates.fill(self.instructions, variables), self.read_only)

    def unset(self, variables: Mapping[str, str]) -> list[str]:
        return sorted(set(templates.fields_in(self.instructions)) - set(variables))


def role_paths(folder: Path) -> dict[str, Path]:
    """A project's role hides the user's of the same name, which hides a shipped one."""
    places = (Path(__file__).parents[1], config.settings_folder(), folder / config.PROJECT_FOLDER)
    files = (path for place in places for path in sorted((place / "roles").glob("*.[mM][dD]")))
    return {path.stem.lower(): path for path in files}


def load_role(folder: Path, name: str, known_tools: Collection[str]) -> RoleFile:
    paths = role_paths(folder)
    if not (path := paths.get(name.lower().removesuffix(".md"))):
        raise BadInputError(f"There is no role {name!r}. The roles: {', '.join(sorted(paths))}.")
    document = front_matter.read(path, folder)
    for key in document.values:
        if key not in _KEYS:
            raise document.error(key, f"there is no key `{key}`{_nearest(key, _KEYS)}.")
    tools = None
    if "tools" in document.values:
        by_lower = {tool.lower(): tool for tool in known_tools}
        tools = tuple(by_lower.get(tool.lower(), tool) for tool in re.findall(r"[^\s,;]+", document.text("tools")))
        for tool in tools:
            if tool not in known_tools and not tool.startswith("mcp__"):
                raise document.error("tools", f"there is no tool `{tool}`{_nearest(tool.lower(), known_tools)}.")
    if (workspace := document.text("workspace").lower()) not in ("", "read-only"):
        raise document.error("workspace", "a role's `workspace` can only be `read-only`.")
    description, model = document.text("description"), document.text("model")
    return RoleFile(path.stem.lower(), description, tools, model, document.body, read_only=bool(workspace))


def _nearest(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word, choices, n=1)
    return f"; the nearest is `{close[0]}`" if close else f"; there are {', '.join(choices)}"
