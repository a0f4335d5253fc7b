"""The names of local models, and the files that they stand for."""

import re
from dataclasses import dataclass
from pathlib import Path

from forkcli.protocol.errors import BadInputError
from forkcli.providers.local.cache import cached_file, repo_folder
from forkcli.providers.local.progress import Progress

HUB_FILE = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)/(?P<file>.+\.gguf)", re.IGNORECASE)


@dataclass(frozen=True)
class LocalModel:
    name: str
    description: str
    file: str  # a path within `repo`, or with no repository an absolute one
    repo: str | None = None
    download_bytes: int | None = None
    tiny: bool = False

    def path(self) -> Path | None:
        """The GGUF file, if it is on this machine."""
        if self.repo and not self.tiny:
            return cached_file(self.repo, self.file)
        path = repo_folder(self.repo) / self.file if self.repo else Path(self.file)
        return path if path.is_file() else None

    def fetched(self) -> bool:
        return self.path() is not None

    def fetch(self, progress: Progress) -> Path:
        """The GGUF file, downloaded first if need be. Blocks. An exception from `progress` stops the download."""
        if path := self.path():
            return path
        if self.repo is None:
            raise BadInputError(
                f"There is no model file at {self.file}. Name a GGUF file as local:PATH, "
                "or one on Hugging Face as local:OWNER/REPO/FILE.gguf."
            )
        from forkcli.providers.local import hub

        if self.tiny:
            return hub.download_and_convert(self.repo, repo_folder(self.repo) / self.file, progress)
        return hub.download(self.repo, self.file, progress)


DEFAULT = LocalModel(
    name="local",
    description="Qwen3-4B on this machine, for real use with no key",
    repo="Qwen/Qwen3-4B-GGUF",
    file="Qwen3-4B-Q4_K_M.gguf",
    download_bytes=2_500_000_000,
)
TINY = LocalModel(
    name="local:tiny",
    description="a small model (SmolLM2-135M) tuned to fork and calculate",
    repo="HuggingFaceTB/SmolLM2-135M-Instruct",
    file="forkagent/SmolLM2-135M-Instruct-Q8_0.gguf",
    download_bytes=271_000_000,
    tiny=True,
)


def is_local(name: str) -> bool:
    return name == "local" or name.startswith("local:")


def resolve(name: str) -> LocalModel:
    """The model that a name stands for. A file that exists here wins over a repository of the same spelling."""
    for model in (DEFAULT, TINY):
        if name == model.name:
            return model
    place = name.removeprefix("local:")
    if not is_local(name) or not place:
        raise BadInputError(
            f"{name!r} names no local model. Use local, local:tiny, local:PATH or local:OWNER/REPO/FILE.gguf."
        )
    try:
        path = Path(place).expanduser().absolute()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise BadInputError(f"The model path {place} cannot be used ({error}). Check its spelling.") from error
    if not exists and (match := HUB_FILE.fullmatch(place)):
        repo, file = match["repo"], match["file"]
        return LocalModel(name, f"{path.name} from {repo}, on this machine", file, repo)
    return LocalModel(f"local:{path}", f"{path.name} on this machine", str(path))
