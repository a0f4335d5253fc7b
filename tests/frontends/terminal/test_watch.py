import subprocess
import sys

from forkcli.frontends.terminal.watch import print_answer, watch
from tests.support.api import Reply, call


async def test_without_a_terminal_progress_is_plain_lines_on_stderr(desk, capfd):
    replies = [Reply(status=529), call("calculate", expression="1/0")]
    desk.script(main=[call("fork", prompts=["TASK-sum \x1b[2J"]), "THE-ANSWER"], sum=[lambda *_: replies.pop(0)])
    async with desk.chat() as chat, watch([chat.client]):
        chat.say("TASK-main")
        await chat.settled()
    out, err = capfd.readouterr()
    starts = [
        "[main] fork 1 task",
        "[1] forked: TASK-sum",
        "[1] retry 1 in",
        "[1] calculate 1/0",
        "[1] error:",
        "[1] done",
    ]
    assert [line[: len(start)] for line, start in zip(err.splitlines(), starts, strict=True)] == starts
    assert out == "" and "\x1b" not in err


def test_a_piped_answer_is_unchanged(capsys):
    print_answer("**a**\tb")
    assert capsys.readouterr().out == "**a**\tb\n"


def test_nothing_slow_is_imported_before_it_is_needed():
    def loaded(module):
        code = f"import sys, {module}; print(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
        )

    assert not loaded("forkcli.frontends.terminal.watch, forkcli.frontends.terminal.replay.player") & {
        "prompt_toolkit",
        "anthropic",
    }
    assert not loaded("forkcli.frontends.terminal.repl") & {"anthropic", "markdown_it", "pygments"}
