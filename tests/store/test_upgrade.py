"""Sessions of the first release have only text where later ones have fields."""

from pathlib import Path

from forkcli import export
from forkcli.protocol import wording
from forkcli.protocol.records import Mail, Message
from forkcli.store import reader
from tests.store.importers.samples import SAMPLES, save
from tests.support import call


def test_an_export_of_a_released_session_shows_each_task_without_the_fixed_words():
    records = reader.read(Path(__file__).parents[1] / "release/format-1.json").records
    text = export.render(records, "markdown")
    assert "Task\n\nTASK-writer" in text and "You are child" not in text


async def test_new_wording_does_not_reach_an_export(desk, monkeypatch):
    monkeypatch.setattr(wording, "assignment", lambda child, task: f"Child {child}, please: {task}")
    desk.script(main=[call("fork", prompts=["TASK-part"])])
    records = reader.read((await desk.ask()).session).records
    monkeypatch.undo()
    assert "Task\n\nTASK-part" in export.render(records, "markdown")


async def test_an_old_notice_of_an_import_is_recognised(desk):
    path = (await desk.ask("TASK-next", save(desk.root / "talk", SAMPLES["claude-code"]))).session
    old = reader.parse(path.read_bytes().replace(b',"tells_of_import":true', b""), "old").records
    assert [type(record) for record in old if getattr(record, "tells_of_import", False)] == [Mail, Message]
