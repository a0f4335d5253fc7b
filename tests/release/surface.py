"""What other programs can see of forkagent, in a form that can be compared."""

import typer

from forkcli.cli.main import app
from tests.support import Reply, call


def command_line():
    """For each command, what each of its flags and arguments takes."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        found[name] = {}
        for each in command.params:
            takes = (
                "nothing" if getattr(each, "is_flag", False) else "many" if each.multiple or each.nargs < 0 else "one"
            )
            found[name] |= dict.fromkeys(each.opts, takes + ", required" * each.required)
    return found


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    if isinstance(value, list):
        return [shape(each) for each in value[-1:]]
    return "number" if type(value) in (int, float) else type(value).__name__


def events_of_a_fork(desk):
    """For each type of event, the fields that it had."""
    failures = [Reply(status=429, headers="retry-after-ms: 1\r\n")]
    desk.script(
        main=[call("fork", prompts=["TASK-part"]), call("map", items=["a"], stages=["!echo {item}"])],
        part=[lambda *_: failures.pop() if failures else call("calculate", expression="6 * 7")],
    )
    found = {}
    for event in desk.cli("run", "TASK-main", "--json", "--yes").events:
        found[event["type"]] = shape(event) | found.get(event["type"], {})
    return found


def lacking(pinned, current, where=""):
    """What the pinned value has and the current one does not. Additions are allowed."""
    if isinstance(pinned, dict) and isinstance(current, dict):
        return [gap for key, each in pinned.items() for gap in lacking(each, current.get(key), f"{where}/{key}")]
    if isinstance(pinned, list) and isinstance(current, list) and len(pinned) == len(current):
        return [gap for pair in zip(pinned, current, strict=True) for gap in lacking(*pair, f"{where}[]")]
    return [] if pinned == current else [f"{where}: {pinned!r} became {current!r}"]
