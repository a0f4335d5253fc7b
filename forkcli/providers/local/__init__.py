"""The embedded model: llama.cpp in a child process, serving the Messages API on loopback."""

from forkcli.providers.local.catalog import LocalModel, is_local, resolve
from forkcli.providers.local.engine import Engine
from forkcli.providers.local.fetching import fetch

__all__ = ["Engine", "LocalModel", "fetch", "is_local", "resolve"]
