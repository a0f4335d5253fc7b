"""Any format in any spelling, and files that hold no conversation."""

import json

import pytest
import zstandard

from forkcli.protocol import limits
from forkcli.protocol.errors import BadInputError
from forkcli.store import loading
from tests.store.importers.samples import PROMPT, SAMPLES, Imported, save, use


def lines_of(values, **options):
    return "\n".join(json.dumps(value, ensure_ascii=False, **options) for value in values)


SPELLINGS = {
    "windows": lambda values: lines_of(values).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": lambda values: lines_of(values).encode("utf-16"),
    "indented": lambda values: lines_of(values, indent=2, sort_keys=True).encode(),
    "flat": lambda values: lines_of(values, indent=0).encode(),
    "array": lambda values: json.dumps(values, indent=1).encode(),
    "quoted": lambda values: f"```json\n{json.dumps(values)}\n```".encode(),
    "zstd": lambda values: zstandard.compress(lines_of(values).encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_told_by_its_content_in_any_spelling(load, tmp_path, name, spelling):
    (path := tmp_path / "file.txt").write_bytes(SPELLINGS[spelling](SAMPLES[name]))
    read, usual = Imported(path), load(SAMPLES[name])
    assert read.session.header.source.format == name and not loading.is_own(path)
    assert read.story == usual.story and (read.told == usual.told or spelling == "quoted")
    assert read.texts[0].startswith(PROMPT) and read.texts[2:] == ["three", "There are three."]


def test_a_torn_line_costs_only_itself(tmp_path):
    rows = lines_of(SAMPLES["pi"]).split("\n")
    (path := tmp_path / "torn").write_text("\n".join([*rows[:2], '{"type": "mess', *rows[2:], rows[1][:30]]), "utf-8")
    assert len(Imported(path).messages) == 4 and "2 unreadable lines" in Imported(path).told


@pytest.mark.parametrize(
    "content, said",
    [
        (b" \n", "is empty"),
        (b"Dear reader", "no conversation"),
        (b'{"name": "a package"}', "no conversation"),
        (b'{"messages": []}', "no conversation"),
        (b'{"type": "summary", "summary": "A title"}', "claude-code format, but holds no conversation"),
        (b'{"type": "session", "id": "p"}', "pi format, but holds no conversation"),
        (b'{"type": "thread.started"}', "rollout file"),
        (b'{"messages": [{"role": "user", ', "JSON is broken"),
        (b"[" * 100_000, "limit is 200 levels"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "damaged zstd"),
    ],
    ids=range(10),
)
def test_a_file_with_no_conversation_says_so(tmp_path, content, said):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(BadInputError, match=said):
        loading.load(path)


def test_the_size_limit_holds_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    (path := tmp_path / "file").write_bytes(zstandard.compress(b" " * (2 << 20)))
    with pytest.raises(BadInputError, match="limit of 1 MB"):
        loading.load(path)


async def test_the_stated_nesting_is_the_real_one(desk, tmp_path):
    def nested(depth):
        reply = {"role": "assistant", "content": [use("c", deep=json.loads("[" * depth + "]" * depth))]}
        return save(tmp_path / "deep.json", [{"role": "user", "content": "Go"}, reply])

    own = (await desk.ask("TASK-next", nested(limits.MAX_NESTING - 5))).session
    assert not loading.load(own).warnings
    own.write_bytes(own.read_bytes().replace(b"[[]]", b"[" * 8 + b"]" * 8))
    for path in (own, nested(limits.MAX_NESTING - 3)):
        with pytest.raises(BadInputError, match="nested too deeply"):
            loading.load(path)
