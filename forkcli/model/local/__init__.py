"""The embedded model: llama.cpp in a child process, serving the Messages API on loopback."""

from forkcli.model.local.catalog import LocalModel, is_local, resolve
from forkcli.model.local.engine import Engine

__all__ = ["Engine", "LocalModel", "is_local", "resolve"]
