"""Markdown files that open with YAML between two lines of dashes: roles and skills."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from forkcli.protocol.errors import BadInputError
from forkcli.workspace.git import repository_top

LARGEST = 1 << 20
_FENCED = re.compile(r"(\s*---[ \t]*\n)(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


@dataclass
class Document:
    path: Path
    body: str
    values: dict[str, str | list[str]] = field(default_factory=dict)  # keys in lower case
    lines: dict[str, int] = field(default_factory=dict)

    def text(self, key: str) -> str:
        value = self.values.get(key, "")
        return " ".join((value if isinstance(value, str) else ", ".join(value)).split())

    def error(self, key: str, problem: str) -> BadInputError:
        return BadInputError(f"{self.path}, line {self.lines[key]}: {problem}")


def read_markdown(path: Path, folder: Path) -> str:
    """These files reach the model unasked, so one in the project may not be a link to a file elsewhere."""
    top = repository_top(folder)
    if path.is_relative_to(top) and not path.resolve().is_relative_to(top):
        raise BadInputError(f"{path} is a link that leads out of the project, so it is not read.")
    try:
        if path.stat().st_size > LARGEST:
            raise BadInputError(f"{path} is larger than {LARGEST >> 20} MB, too much to give to a model.")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise BadInputError(f"{path} cannot be read: {error.strerror}.") from None


def read(path: Path, folder: Path) -> Document:
    import yaml

    text = read_markdown(path, folder)
    if not (parts := _FENCED.match(text)):
        if re.match(r"\s*---[ \t]*\n\s*\w+:", text):
            raise BadInputError(f"{path}, line 1: the front matter is never closed. End it with a line of ---.")
        return Document(path, text.strip())
    document, first_line = Document(path, parts[3].strip()), parts[1].count("\n") + 1
    try:
        top = yaml.compose(parts[2], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = first_line + getattr(getattr(error, "problem_mark", None), "line", 0)
        problem = getattr(error, "problem", "it is not YAML")
        raise BadInputError(f"{path}, line {line}: {problem}. Quote a value that holds a colon.") from None
    if top is not None and not isinstance(top, yaml.MappingNode):
        raise BadInputError(f"{path}, line {first_line}: front matter is lines of `key: value`.")
    for key, value in top.value if top else ():
        name = str(key.value).lower()
        document.lines[name] = first_line + key.start_mark.line
        is_list = isinstance(value, yaml.SequenceNode)
        document.values[name] = [str(each.value) for each in value.value] if is_list else str(value.value)
    return document
