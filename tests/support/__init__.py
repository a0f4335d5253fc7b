"""What the tests stand on: a strict Messages API on loopback, and a scratch machine to run forkagent on."""

from tests.support.api import Api, Reply, Request, call
from tests.support.desk import KEY, Desk, eventually, filler, tasks, wait_for
from tests.support.driver import Driver

__all__ = ["KEY", "Api", "Desk", "Driver", "Reply", "Request", "call", "eventually", "filler", "tasks", "wait_for"]
