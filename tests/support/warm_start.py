"""Start the program from an interpreter that has already imported its libraries, which take most of a short run.

Each run is still a process of its own, with its own arguments, variables, folder and streams.
"""

import functools
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile

_LIBRARIES = ("anthropic", "aiohttp", "typer", "msgspec", "rich.markdown", "prompt_toolkit", "yaml", "filelock")


def run(arguments, *, input, cwd, env, timeout):
    """As `subprocess.run`, with the output captured."""
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        stdin.write(input)
        stdin.seek(0)
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rw") as talk:
            with theirs:
                socket.send_fds(_server(), [b"."], [each.fileno() for each in (stdin, out, err, theirs)])
            ours.settimeout(timeout)
            print(json.dumps([arguments, str(cwd), env]), file=talk, flush=True)
            pid = int(talk.readline())
            try:
                code = int(talk.readline())
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, code, out.read(), err.read())


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", __file__],
            {"LANG": "C.UTF-8"},
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
        )
    return ours


def _serve():
    """It returns only in a process that is to run the program."""
    for name in _LIBRARIES:
        importlib.import_module(name)
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            return _watch(*descriptors)
        for each in descriptors:
            os.close(each)
    os._exit(0)


def _watch(stdin, out, err, channel):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=channel) as connection, connection.makefile("rw") as talk:
        arguments, folder, variables = json.loads(talk.readline())
        if pid := os.fork():
            print(pid, file=talk, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=talk, flush=True)
            os._exit(0)
    for number, descriptor in enumerate((stdin, out, err)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    _serve()
    runpy.run_module("forkcli", run_name="__main__")
