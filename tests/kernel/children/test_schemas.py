import json

import pytest

from forkcli.protocol import schemas
from tests.support import call

COUNT = {"type": "object", "properties": {"count": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}


async def test_an_answer_goes_back_twice_at_most_and_comes_home_as_data(desk):
    desk.script(
        main=[call("fork", prompts=["TASK-good", "TASK-bad"], schema=COUNT)],
        good=["seven", '{"count": "many"}', '```json\n{"count": 7}\n```'],
    )
    await desk.ask()
    good, bad = desk.report()
    assert good["data"] == {"count": 7} and "at $.count" in desk.of("TASK-good")[2].said
    assert bad["status"] == "failed" and "data" not in bad and len(desk.of("TASK-bad")) == 3
    first = desk.of("TASK-good")[0]
    assert first.extends(desk.of("TASK-main")[0]) and json.dumps(COUNT) in first.said


def test_a_reference_outside_the_schema_is_not_fetched(desk):
    schema = {"properties": {"a": {"$ref": f"{desk.api.url}/schema.json"}}}
    assert "nothing is fetched" in schemas.problem_with(schema)
    with pytest.raises(schemas.MisfitError):
        schemas.data_in('{"a": 1}', schema)
    assert not desk.api.requests


@pytest.mark.parametrize(("answer", "schema"), [("NaN", {}), ("[" * 9999, {}), ("1", {"$ref": "#"})])
def test_what_cannot_be_judged_does_not_fit(answer, schema):
    with pytest.raises(schemas.MisfitError):
        schemas.data_in(answer, schema)


def test_a_maps_rows_have_the_data_and_only_the_last_stage_is_told(desk):
    desk.write({"items.txt": "1\n2\n", "s.json": b'\xef\xbb\xbf{"type":\r\n["null", "integer"]}'})
    desk.script(last=[lambda _, n: "null" if n == 1 else "0"])
    run = desk.cli("map", "TASK-a-{item}", "--then", "TASK-last-{item}", "--items", "items.txt", "--schema", "s.json")
    assert [row["data"] for row in run.events] == [None, 0]
    assert "Schema" not in desk.of("TASK-a")[0].said and "Schema" in desk.of("TASK-last")[0].said


@pytest.mark.parametrize(
    ("text", "complaint"), [("{\n,", "line 2"), ("[]", "one JSON object"), ('{"type": 1}', "at $.type")]
)
def test_a_bad_schema_file_is_refused_before_any_request(desk, text, complaint):
    desk.write({"items.txt": "1\n", "s.json": text})
    run = desk.cli("map", "TASK-{item}", "--items", "items.txt", "--schema", "s.json")
    assert run.code == 2 and complaint in run.err and not desk.api.requests
