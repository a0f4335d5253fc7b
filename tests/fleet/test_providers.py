from tests.fleet.support import rows_of
from tests.providers.openai.conftest import desk as desk
from tests.support.openai_api import SOL


def test_a_worker_runs_items_on_responses_and_on_chat_completions(desk, fleet):
    fleet.keyless = {name: value for name, value in fleet.keyless.items() if not name.endswith("_API_KEY")}
    desk.script(item=[lambda request, n: f"{request.protocol} {n}"])
    fleet.workers(["--concurrency", 3])
    for model, protocol in ((SOL, "responses"), ("azure:gpt-5", "chat")):
        run = fleet.map("TASK-item-{item}", 3, "--model", model, "--out", out := desk.root / protocol)
        assert run.code == 0, run.err
        assert [row["message"] for row in rows_of(out.read_text())] == [f"{protocol} {n}" for n in (1, 2, 3)]
    assert fleet.sql("SELECT count(*) FROM forkagent.calls WHERE cost_usd IS NULL") == [(0,)]
