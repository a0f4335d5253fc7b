"""The embedded model: llama.cpp in a child process, serving the Messages API on loopback."""

from forkcli.model.local.catalog import LocalModel, is_local, resolve
from forkcli.model.local.engine import Engine
from forkcli.model.local.fetching import fetch

__all__ = ["Engine", "LocalModel", "fetch", "is_local", "resolve"]
