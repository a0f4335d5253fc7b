"""Any bytes give a session or a sentence, and any session that opens can be shown, replayed, exported and sent."""

import contextlib
import copy
import io
import json
import os
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forkcli import config, export
from forkcli.frontends.terminal.replay.playback import Playback
from forkcli.frontends.terminal.views.show import show
from forkcli.protocol import setups
from forkcli.protocol.blocks import text_block
from forkcli.protocol.errors import BadInputError
from forkcli.providers.anthropic.request import ENCODING
from forkcli.providers.history import Histories
from forkcli.store import loading, reader
from forkcli.store.journal import Journal
from tests.store.importers.samples import SAMPLES
from tests.support import rules

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 60))
SEEDS = SAMPLES | {"own": json.loads((config.examples_folder() / "tools.json").read_bytes())}
SEEDS["own tree"] = json.loads((config.examples_folder() / "fork.json").read_bytes())


def places(value):
    """Every (container, key) in a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        if key != "tools":  # schemas would crowd out all else
            yield from places(value[key])


WORDS = sorted({word for box, key in places(SEEDS) for word in (key, box[key]) if type(word) is str and len(word) < 30})
ODD = ["", " ", "\ud800", "\x1b[2J[/]", "#c", -1, 0, 1, 2, 10**30, 1e308, float("nan"), True, None, [], {}, [{}], [[]]]
values = st.recursive(
    st.sampled_from(ODD) | st.sampled_from(WORDS) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def mutants(draw, seed):
    document, random = copy.deepcopy(seed), draw(st.integers().map(Random))
    for _ in range(draw(st.integers(1, 8))):
        box, key = random.choice(list(places(document)) or [([0], 0)])
        other, its_key = random.choice([each for each in places(seed) if each[1] == key] or [(box, key)])
        match draw(st.sampled_from(["drop", "swap", "replace"])):
            case "drop":
                del box[key]
            case "swap":
                box[key] = copy.deepcopy(other[its_key])
            case _:
                box[key] = copy.deepcopy(draw(values))
    data = json.dumps(document) if "format" in seed[0] else "\n".join(map(json.dumps, document))
    start = random.randrange(len(data) + 1)
    end = start + draw(st.sampled_from([0, 0, 0, 1, 40, len(data)]))
    return (data[:start] + data[end:]).encode()


def survives(data, folder: Path):
    (path := folder / "input").write_bytes(data)
    try:
        saved = loading.load(path)
    except BadInputError as error:
        assert str(path) in str(error)
        return
    session = saved.session
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        show(session, session.main)
    playback = Playback(saved.records)
    playback.advance(float("inf"))
    replayed = "\n".join(row.plain for row in playback.view.transcript.take(80))
    assert playback.ended and "could not be drawn" not in replayed and "\x1b" not in replayed + shown.getvalue()
    assert all(export.render(saved.records, kind).encode() for kind in ("html", "markdown"))
    for agent in session.agents.values():
        # A changed history voids its thinking, which only the server can tell.
        history = Histories(session, lambda _: ENCODING).of(
            agent.head, setups.derive(agent.setup, epoch=-7, thinking=None)
        )
        root, *messages = (
            json.loads(each.encoded) for each in [*history.plus("prompt", [text_block("Go")]).backwards()][::-1]
        )
        rules.check(root | {"model": "m", "max_tokens": 1, "messages": messages})
        if len(messages) > 1:
            assert json.loads(export.render(saved.records, "anthropic", agent.id))["messages"]
    with contextlib.closing(Journal.create(folder / "copy", saved.records)) as journal:
        journal.save()
    again = reader.read(folder / "copy")
    assert not again.warnings and again.session.messages.keys() == session.messages.keys()


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_a_damaged_file(tmp_path, name, data):
    survives(data.draw(mutants(SEEDS[name])), tmp_path)


@settings(max_examples=EXAMPLES)
@given(st.binary() | st.lists(values, max_size=4).map(lambda value: json.dumps(value).encode()))
def test_any_bytes(tmp_path, data):
    survives(data, tmp_path)
