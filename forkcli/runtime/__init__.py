"""Builds the parts, and runs a session's operations."""

from forkcli.runtime.chat import Chat
from forkcli.runtime.options import Options
from forkcli.runtime.runtime import Runtime

__all__ = ["Chat", "Options", "Runtime"]
