"""Allow rules: a tool's name, alone or with a pattern, as in `bash(pytest *)` or `edit_file(src/**)`."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from forkcli import config
from forkcli.protocol.blocks import clean
from forkcli.protocol.errors import BadInputError

EDIT_TOOLS = ("edit_file", "write_file", "merge")
_PATH_TOOLS = (*EDIT_TOOLS, "read_file")
# Writing these can get a program run or a call approved, so "accept edits" does not cover them.
_GUARDED = {".git", config.PROJECT_FOLDER, ".mcp.json"}

# The whole of the shell's language that a rule can approve: plain and quoted words, joined by && || | and ;.
# Anything else (expansions, redirections to files, subshells, here-documents, line breaks) is asked about.
_WORD = r"""(?:[\w@%+=:,./*?^-]|'[^']*'|"[^"$`\\!]*")+"""
_HARMLESS_REDIRECTION = r"(?:2>&1|[12&]?> ?/dev/null)(?![^\s;|&])"
_SIMPLE = rf"{_WORD}(?:[ \t]+(?!{_HARMLESS_REDIRECTION}){_WORD})*"
_STEP = re.compile(rf"[ \t]*({_SIMPLE})(?:[ \t]+{_HARMLESS_REDIRECTION})*[ \t]*(?:&&|\|\||[|;]|\Z)")
# What follows these is a program or a script, so "always" is offered for the exact command only.
_RUNS_ANYTHING = re.compile(
    r"(ba|z|da|k)?sh|python[\d.]*|node|perl|ruby|env|sudo|xargs|find|eval|exec|nohup|time(out)?|nice|ssh|awk|sed|rm|cd"
)
_HAS_SUBCOMMANDS = ("git", "npm", "pnpm", "yarn", "cargo", "go", "docker", "kubectl", "uv", "pip", "gh")


@dataclass(frozen=True)
class Rule:
    tool: str
    pattern: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        found = re.fullmatch(r"([\w*-]+)(?:\((.+)\))?", text.strip(), re.DOTALL)
        if not found:
            raise BadInputError(f"{text!r} is not a rule. Write a tool's name, or one with a pattern: bash(pytest *).")
        return cls(found[1], found[2])

    def covers(self, tool: str, subject: str | None) -> bool:
        """`subject` is the call's path, address or command. If it is None, only a rule with no pattern matches."""
        if not (fnmatchcase(tool, self.tool) or (tool in EDIT_TOOLS and self.tool in EDIT_TOOLS)):
            return False
        if self.pattern is None or subject is None:
            return self.pattern is None
        if tool in _PATH_TOOLS:
            inside = self.pattern.startswith("/") == subject.startswith("/")
            return inside and bool(re.fullmatch(_path_pattern(self.pattern.removeprefix("./")), subject))
        pattern = ".*".join(map(re.escape, self.pattern.removesuffix(" *").split("*")))
        if self.pattern.endswith(" *"):  # `pytest *` also covers a bare `pytest`
            pattern += "( .*)?"
        return bool(re.fullmatch(pattern, subject, re.DOTALL))


def allowed(rules: Collection[Rule], tool: str, subject: str) -> bool:
    parts = simple_commands(subject) if tool == "bash" else [subject]
    if parts is None:
        return any(rule.covers(tool, None) for rule in rules)
    return all(any(rule.covers(tool, part) for rule in rules) for part in parts)


def name_of(path: Path, folder: Path) -> str:
    """A path as the user and the rules see it: from the project's folder, or in full if it lies outside."""
    return clean(str(path.relative_to(folder) if path.is_relative_to(folder) else path))


def is_routine(name: str) -> bool:
    """Whether "accept edits" covers a write to this path."""
    return not name.startswith("/") and _GUARDED.isdisjoint(name.lower().split("/"))


def simple_commands(command: str) -> list[str] | None:
    """The commands that a line is made of, or None unless every character of it is understood."""
    command, position, found = command.strip(), 0, []
    while position < len(command):
        if not (step := _STEP.match(command, position)):
            return None
        found.append(step[1])
        position = step.end()
    return found or None


def rules_for_command(command: str) -> list[str]:
    """The "always allow" rules to offer. There are none for a command that is not understood."""
    rules = []
    for simple in simple_commands(command) or ():
        program, *words = shlex.split(simple)
        if "*" in simple:
            return []
        if _RUNS_ANYTHING.fullmatch(program.rpartition("/")[2]) or "=" in program or not simple.startswith(program):
            rules.append(f"bash({simple})")
        elif program in _HAS_SUBCOMMANDS:
            rules.append(f"bash({program} {words[0]} *)" if words and words[0].isalpha() else f"bash({simple})")
        else:
            rules.append(f"bash({program} *)")
    return list(dict.fromkeys(rules))


def _path_pattern(pattern: str) -> str:
    pieces = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    return "".join(pieces.get(piece) or re.escape(piece) for piece in re.split(r"(\*\*/?|\*|\?)", pattern))
