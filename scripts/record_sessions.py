"""Record the example sessions in sessions/, by running forkagent on `local:tiny`.

A recording replaces the old one only if its answers are right.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SESSIONS = Path(__file__).resolve().parent.parent / "sessions"
FORKAGENT = Path(sys.executable).with_name("forkagent")
FOLDER = Path("/tmp/demo")  # A session stores its folder, so this one says nothing about the machine.
ITEMS = ("17", "256", "4099", "65537")


@dataclass(frozen=True)
class Recording:
    name: str
    arguments: tuple[str, ...]
    answers: dict[str, tuple[str, ...]]  # for every agent that speaks, what its last reply must hold


RECORDINGS = (
    Recording("two-plus-two", ("run", "What is 2 + 2?"), {"main": ("= 4",)}),
    Recording("tools", ("run", "What tools do you have?"), {"main": ("fork", "calculate")}),
    Recording(
        "fork",
        ("run", "Fork two children to calculate 1234231 * 1234231 and 12345 / 451341."),
        {
            "1": ("1523326161361",),
            "2": ("0.027351824895145798",),
            "main": ("1523326161361", "0.027351824895145798"),
        },
    ),
    Recording(
        "map",
        ("map", "What is {item} squared?", "--items", "numbers.txt"),
        {str(n): (str(int(item) ** 2),) for n, item in enumerate(ITEMS, 1)},
    ),
)


def record(recording: Recording, home: str) -> str | None:
    """Returns what went wrong, if anything did."""
    command = [str(FORKAGENT), *recording.arguments, "--model", "local:tiny", "--json"]
    env = os.environ | {"FORKAGENT_HOME": home}
    done = subprocess.run(command, cwd=FOLDER, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip()
    session = Path(json.loads(done.stdout.splitlines()[-1])["session"])
    replies = {
        entry["agent"]: " ".join(block.get("text", "") for block in entry["content"])
        for entry in json.loads(session.read_bytes())
        if entry["type"] == "message" and entry["kind"] == "reply"
    }
    if replies.keys() != recording.answers.keys() or not all(
        part in replies[agent] for agent, parts in recording.answers.items() for part in parts
    ):
        return f"the answers were {replies}"
    shutil.copyfile(session, SESSIONS / f"{recording.name}.json")
    return None


def main() -> int:
    try:
        FOLDER.mkdir()
    except FileExistsError:
        sys.exit(f"{FOLDER} is in the way. Move or delete it.")
    failures = 0
    try:
        (FOLDER / "numbers.txt").write_text("\n".join(ITEMS) + "\n")
        with tempfile.TemporaryDirectory() as home:
            for recording in RECORDINGS:
                problem = record(recording, home)
                print(f"{recording.name}: {'recorded' if problem is None else f'not recorded: {problem}'}")
                failures += problem is not None
    finally:
        shutil.rmtree(FOLDER)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
