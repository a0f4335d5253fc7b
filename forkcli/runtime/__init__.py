"""Builds the parts and puts them to work: commands in, events out."""

from forkcli.runtime.chat import Chat, Outcome
from forkcli.runtime.options import Options
from forkcli.runtime.runtime import Runtime

__all__ = ["Chat", "Options", "Outcome", "Runtime"]
