import asyncio

import pytest

from forkcli.approval.queue import Approvals, Request
from forkcli.frontends.terminal.input.question import QUIET_SECONDS, Questions
from forkcli.protocol.records import AgentStarted
from tests.frontends.terminal.story import Story, plain


def family():
    story = Story()
    for name, parent in (("1", "main"), ("2", "main"), ("2.1", "2")):
        story.tell(AgentStarted, agent=name, parent=parent, setup="setup")
    return story.session


class Scene:
    def __init__(self):
        self.now, self.typing = 100.0, False
        self.approvals = Approvals("ask", [], can_ask=True)
        self.sessions = {"": family()}
        self.agents = self.sessions[""].agents
        self.questions = Questions(self.pending, print, lambda: self.typing, clock=lambda: self.now)
        self.asking = []

    def pending(self):
        asked = lambda session: filter(None, (each.event_for(session) for each in self.approvals.pending))
        return {branch: list(asked(session)) for branch, session in self.sessions.items()}

    async def ask(self, agent, detail, **fields):
        request = Request(self.agents.get(agent, agent), "bash", (detail,), "Run a command", detail, **fields)
        self.asking.append(asyncio.create_task(self.approvals.require(request)))
        await asyncio.sleep(0)
        return self.asking[-1]

    def frame(self, seconds_later=0.0):
        printed = self.questions.take(79, 9)
        self.now += seconds_later
        return plain(printed), plain(self.questions.rows(79))


@pytest.fixture
async def scene():
    scene = Scene()
    yield scene
    for task in scene.asking:
        task.cancel()


async def test_a_question_takes_keys_only_after_a_pause_and_never_from_a_draft(scene):
    await scene.ask("2.1", "make")
    assert "child 2.1" in scene.frame()[1] and not scene.questions.armed
    scene.now += 2 * QUIET_SECONDS
    assert scene.questions.armed
    scene.typing = True
    assert not scene.questions.armed
    scene.questions.focus()
    assert scene.questions.armed


async def test_a_newer_question_waits_its_turn(scene):
    await scene.ask("1", "first")
    scene.frame(5)
    await scene.ask("2", "second")
    _, live = scene.frame()
    assert "first" in live and "second" not in live and "1 more waiting" in live and scene.questions.armed


async def test_a_key_meant_for_a_withdrawn_question_does_not_answer_the_next(scene):
    first = await scene.ask("1", "first")
    await scene.ask("2", "second")
    scene.frame(5)
    scene.questions.focus()
    first.cancel()
    await asyncio.sleep(0)
    assert not scene.questions.armed
    assert "second" in scene.frame()[1] and not scene.questions.armed


async def test_a_long_diff_is_printed_whole_once(scene):
    await scene.ask("main", "".join(f"+line {n}\n" for n in range(300)), is_diff=True)
    printed, live = scene.frame()
    assert printed.count("+line") == 300 and "shown in full above" in live and scene.frame()[0] == ""


async def test_branches_that_run_side_by_side_are_told_apart(scene):
    other = family()
    scene.sessions = {"branch 1": scene.sessions[""], "branch 2": other}
    await scene.ask("main", "make")
    await scene.ask(other.agents["2.1"], "make")
    assert "branch 1, 2.1 of branch 2  Run a command" in scene.frame()[1]
