"""Setups are named by their content, so that equal ones are saved once."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from forkcli.protocol.records import Setup, now

# For an import, or a session that has just begun. Whoever goes on with the session supplies a real one.
BLANK = Setup(id="blank", model="", system="", tools=(), time=0.0)


def derive(setup: Setup, **changes: Any) -> Setup:
    changed = replace(setup, **changes, id="", time=0.0)
    return replace(changed, id=hashlib.sha256(msgspec.json.encode(changed)).hexdigest()[:12], time=now())


def without_thinking(setup: Setup) -> Setup:
    """The same settings, under which no earlier thinking is sent."""
    return derive(setup, epoch=setup.epoch + 1)
