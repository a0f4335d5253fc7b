import base64
import io
import os
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forkcli.protocol.errors import ToolError
from forkcli.tools import diffs, saving
from forkcli.tools.text_file import TextFile
from tests.support import Reply, call, eventually

LINES = "".join(f"line {n:02}\n" for n in range(30))


@pytest.mark.parametrize(
    "before, old, new, after",
    [
        (b"\xef\xbb\xbfone\r\ntwo\r\nthree", "one\ntwo", "1\n2\n2b", b"\xef\xbb\xbf1\r\n2\r\n2b\r\nthree"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nlast", "last", "last\nmore", b"a\r\nlast\r\nmore"),
        (b"caf\xe9 = 1\nx = 2\n", "caf\ufffd = 1\nx = 2", "caf\ufffd = 1\nx = 3", b"caf\xe9 = 1\nx = 3\n"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        ("é\r\nb\r\n".encode("utf-16"), "b", "ü\nc", "é\r\nü\r\nc\r\n".encode("utf-16")),
        (b"a\x0cb\xe2\x80\xa8c\rd\n", "d", "\\1", b"a\x0cb\xe2\x80\xa8c\r\\1\n"),
    ],
)
def test_an_edit_keeps_every_other_byte(before, old, new, after):
    assert TextFile.decode(before, "f").edited(old, new, every=False).encode() == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_overwrite_keeps_the_encoding_and_line_ends(encoding):
    assert TextFile.decode("a\r\n".encode(encoding), "f").rewritten("é\nb\n").encode() == "é\r\nb\r\n".encode(encoding)


@pytest.mark.parametrize(
    "change, said",
    [
        (lambda file: file.rewritten("café"), "not UTF-8"),
        (lambda file: file.edited("x", "y", every=False), r"2 times \(lines 1, 2\)"),
        (lambda file: file.edited("z", "y", every=False), "not in the file"),
    ],
)
def test_a_change_that_could_do_harm_is_refused(change, said):
    with pytest.raises(ToolError, match=said):
        change(TextFile.decode(b"x\xe9\nx", "f"))


async def test_an_edit_keeps_the_mode_and_links(desk):
    desk.write({"run.sh": "old\n"})
    (desk.work / "run.sh").chmod(0o750)
    (desk.work / "link").symlink_to("run.sh")
    desk.script(main=[call("edit_file", path="link", old="old", new="new")])
    await desk.ask(mode="edits")
    assert desk.read("run.sh") == "new\n" and (desk.work / "run.sh").stat().st_mode & 0o777 == 0o750
    assert sorted(path.name for path in desk.work.iterdir()) == ["link", "run.sh"] and (desk.work / "link").is_symlink()


async def test_reading_ranges_long_lines_and_things_that_are_not_text(desk):
    desk.write({"a.txt": LINES, "long.txt": "x" * 70_000 + "END", "a.bin": b"\0\1\2", "bad.png": b"no", "empty": ""})
    os.mkfifo(desk.work / "pipe")
    asked = [{"path": "a.txt", "offset": 3, "limit": 2}, {"path": "long.txt"}, {"path": "long.txt", "column": 69_999}]
    asked += [{"path": name} for name in ("a.bin", "bad.png", "empty", "pipe", "missing", "a\0b")]
    desk.script(main=[Reply(calls=[("read_file", each) for each in asked])])
    await desk.ask()
    part, start, end, *others = desk.api.asked[1].results
    assert part == "3\tline 02\n4\tline 03\n[The file goes on: read on with offset=5.]"
    assert "column=60000" in start and end == "1\txEND"
    expected = ["binary file of 3 bytes", "damaged", "empty", "not a regular file", "no file", "NUL"]
    assert all(words in result for words, result in zip(expected, others, strict=True))


async def test_a_large_image_is_shrunk_and_one_that_the_server_refuses_becomes_a_note(desk):
    Image.new("RGB", (9000, 300), "red").save(desk.work / "wide.bmp")
    refuse = lambda request, _: (
        Reply("Could not process image", status=400) if '"image"' in request.everything else "ok"
    )
    desk.script(main=[call("read_file", path="wide.bmp"), refuse])
    assert (await desk.ask()).text == "ok"
    source = desk.api.asked[1].fresh[0]["content"][0]["source"]
    assert (
        source["media_type"] == "image/png" and Image.open(io.BytesIO(base64.b64decode(source["data"]))).width == 1568
    )
    assert "left out" in desk.api.asked[2].results[0]


async def test_a_prompt_brings_the_files_and_images_that_it_names(desk):
    desk.write({"my notes.txt": "NOTED"})
    Image.new("RGB", (4, 4)).save(desk.work / "shot.png")
    await desk.ask('See @"my notes.txt" and shot.png, then mail @nobody.')
    assert [block["type"] for block in desk.api.asked[0].fresh] == [
        "text",
        "text",
        "image",
        "text",
    ] and "NOTED" in desk.api.asked[0].said


async def test_a_stale_write_is_refused_but_edits_to_different_lines_both_land(desk):
    desk.write({"a.txt": LINES, "b.txt": "inherited"})
    edited = lambda: len(desk.of("TASK-quick")) == 2
    overwrite = ("write_file", {"path": "a.txt", "content": LINES})
    edit = ("edit_file", {"path": "a.txt", "old": "line 20", "new": "LATE"})
    desk.script(
        main=[
            Reply(calls=[("read_file", {"path": name}) for name in ("a.txt", "b.txt")]),
            call("fork", prompts=["TASK-quick", "TASK-late"]),
        ],
        quick=[call("edit_file", path="a.txt", old="line 05", new="QUICK")],
        late=[
            Reply(calls=[overwrite, edit, overwrite, ("write_file", {"path": "b.txt", "content": "new"})], until=edited)
        ],
    )
    await desk.ask(yes=True)
    assert (
        desk.read("a.txt") == LINES.replace("line 05", "QUICK").replace("line 20", "LATE")
        and desk.read("b.txt") == "new"
    )
    assert [bool(block.get("is_error")) for block in desk.of("TASK-late")[1].fresh] == [True, False, True, False]
    assert [child["files"] for child in desk.report(turn=2)] == [["a.txt"], ["a.txt", "b.txt"]]


@pytest.mark.parametrize("ripgrep", [pytest.param(True, marks=pytest.mark.needs("rg")), False])
async def test_search_honours_ignore_files_with_ripgrep_and_without(desk, monkeypatch, ripgrep):
    if not ripgrep:
        monkeypatch.setattr("forkcli.tools.search.shutil.which", lambda _: None)
    desk.write({
        ".gitignore": "build/\n*.log\n!keep.log\n", "src/.gitignore": "made.py\n", "src/a.py": "x\nNeedle = 1\n",
        "src/made.py": "Needle", "build/b.py": "Needle", "src/a.log": "Needle", "keep.log": "needle",
        "c.bin": b"\0Needle",
    })  # fmt: skip
    calls = [
        ("grep", {"pattern": "needle", "ignore_case": True}),
        ("grep", {"pattern": "Ne+dle", "path": str(desk.work / "src"), "glob": "*.py", "context": 1}),
        ("glob", {"pattern": "**/*.{py,log}"}),
        ("grep", {"pattern": "--nothing"}),
        ("grep", {"pattern": "("}),
    ]
    desk.script(main=[Reply(calls=calls)])
    await desk.ask()
    *found, invalid = desk.api.asked[1].results
    assert found == [
        "keep.log:1:needle\nsrc/a.py:2:Needle = 1",
        "src/a.py-1-x\nsrc/a.py:2:Needle = 1",
        "keep.log\nsrc/a.py",
        "Nothing matches.",
    ]
    assert "status 2" in invalid


@pytest.mark.needs("git", "bwrap")
async def test_a_search_above_the_working_folder_reads_the_copy(desk):
    desk.write({"lib/util.txt": "marker PARENTS\n", "app/main.txt": "x\n"})
    desk.commit_all()
    searches = [("grep", {"pattern": "^marker", "path": path}) for path in ("../lib/util.txt", "..", "../..")]
    desk.script(
        main=[call("fork", prompts=["TASK-part"], workspace="isolated")],
        part=[
            call("bash", command="rm ../lib/util.txt; echo marker CHILDS | tee ../lib/util.txt > ../lib/new.md"),
            Reply(calls=[*((name, each | {"glob": "*.txt"}) for name, each in searches)]),
            call("glob", pattern="*.md", path="../lib"),
        ],
    )
    await desk.ask(yes=True, folder=desk.work / "app")
    assert desk.of("TASK-part")[2].results == [f"{desk.work}/lib/util.txt:1:marker CHILDS"] * 3
    assert desk.of("TASK-part")[3].results == [f"{desk.work}/lib/new.md"]


async def test_an_edit_of_an_unread_file_does_not_count_as_reading_it(desk):
    desk.write({"a.txt": LINES})
    edit, overwrite = {"path": "a.txt", "old": "line 05", "new": "EDIT"}, {"path": "a.txt", "content": ""}
    desk.script(main=[call("edit_file", **edit), call("write_file", **overwrite)])
    await desk.ask(yes=True)
    assert desk.read("a.txt") == LINES.replace("line 05", "EDIT")


async def test_an_edit_whose_diff_changed_during_the_question_is_asked_about_again(desk):
    desk.write({"a.txt": "old\n"})
    desk.script(main=[call("edit_file", path="a.txt", old="old", new="new", all=True)])
    async with desk.chat(can_ask=True) as chat:
        chat.say("TASK-main")
        await eventually(lambda: chat.questions)
        desk.write({"a.txt": "old\nmy gold\n"})
        await desk.answer(chat.questions[0], "yes")
        await eventually(lambda: chat.questions)
        assert "+my gnew" in chat.questions[0].detail
        await desk.answer(chat.questions[0], "no")
        await chat.settled()
    assert desk.read("a.txt") == "old\nmy gold\n"


@pytest.mark.parametrize("kind", ["new", "plain", "hard-linked"])
def test_a_full_disk_leaves_no_cut_file(tmp_path, kind):
    path, before = tmp_path / "file", None if kind == "new" else b"old" * 100
    if before:
        path.write_bytes(before)
    if kind == "hard-linked":
        os.link(path, tmp_path / "other")
    names, limits = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            saving.save(path, b"new" * 1000, before)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.iterdir()) == names and all(name.read_bytes() == before for name in names)
    saving.save(path, b"new", before)
    assert {name.read_bytes() for name in tmp_path.iterdir()} == {b"new"}


def test_a_file_that_changed_at_the_last_moment_is_left_alone(tmp_path):
    (path := tmp_path / "file").write_bytes(b"the user's")
    with pytest.raises(ToolError, match="left alone"):
        saving.save(path, b"new", None)
    assert path.read_bytes() == b"the user's"


@given(*[st.lists(st.sampled_from("abcdefghijkl"), max_size=30)] * 2)
def test_a_diff_leads_from_the_old_lines_to_the_new(old, new):
    result, position = [], 0
    for line in diffs.unified("f", "\n".join(old), "\n".join(new)).split("\n")[2:]:
        if line.startswith("@@"):
            start = max(int(line.split()[1][1:].split(",")[0]) - 1, 0)
            result, position = result + old[position:start], start
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        if line[0] != "-":
            result.append(line[1:])
    assert result + old[position:] == new


@pytest.mark.parametrize("line", ["id {}\nstate old\n", "same\nstate old\n"])
def test_a_diff_of_many_changes_shows_only_those(line):
    before = "".join(line.format(n) for n in range(20_000))
    after = TextFile(before).edited("old", "new", every=True).text
    assert diffs.unified("f", before, after).count("\n-") == 20_000
