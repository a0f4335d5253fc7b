from forkcli.frontends.terminal.replay.playback import LONGEST_WAIT, Playback
from forkcli.frontends.terminal.replay.player import play
from forkcli.frontends.terminal.views.show import show
from forkcli.frontends.terminal.views.timeline import timeline
from forkcli.protocol.events import Delta
from forkcli.protocol.records import MAIN, Record, Rewind
from tests.frontends.terminal.story import plain, two_sums


def taken(playback):
    return plain(playback.view.transcript.take(79))


def test_the_timeline_keeps_the_records_in_order_and_streams_each_reply():
    records = two_sums().records
    timed = list(timeline(records))
    assert [event for _, event in timed if isinstance(event, Record)] == records
    assert [at for at, _ in timed] == sorted(at for at, _ in timed)
    pieces = [event.text for _, event in timed if isinstance(event, Delta) and event.agent == "2"]
    assert len(pieces) > 1 and "".join(pieces) == "The half is 45."


def test_a_replay_prints_what_the_live_view_printed():
    story = two_sums()
    playback = Playback(story.records)
    rows = []
    while not playback.ended:
        playback.advance(0.05)
        rows += playback.view.transcript.take(79)
    assert plain(rows) == story.printed()


def test_a_long_wait_is_shortened():
    story = two_sums()
    story.now += 86400
    story.prompt("The next day.")
    playback = Playback(story.records)
    playback.advance(5 + LONGEST_WAIT + 0.1)
    assert playback.ended and playback.clock == story.now


def test_stepping_and_seeking_go_by_message():
    playback = Playback(two_sums().records)
    playback.seek(2)
    playback.step()
    assert (playback.number, playback.place(playback.view.session.agents["1"])) == (2, 3)
    playback.seek(4)
    assert "They are 144" in taken(playback)
    playback.seek(1)
    assert (playback.number, taken(playback)) == (1, "\n    ↶ From message 1\n\n  1 ❯ Work out two sums.")


def test_a_message_on_a_branch_that_was_left_has_no_place_to_fork_from():
    story = two_sums()
    story.tell(Rewind, agent=MAIN, head=1)
    story.answer(MAIN, "Another way.")
    playback = Playback(story.records)
    playback.seek(4)
    assert playback.place(playback.view.session.main) is None


async def test_without_a_terminal_everything_is_printed_in_full(capsys):
    story = two_sums()
    long = "word " * 2000 + "**end**"
    story.prompt(long)
    assert await play(story.records, speed=1, instant=False) is None
    out = capsys.readouterr().out
    assert all(text in out for text in (long, "child 1 of main", "calculate 12 * 12", "└ 144", "They are **144**"))
    assert "\x1b" not in out


def test_show_numbers_a_childs_path_and_draws_the_tree(capsys):
    session = two_sums().session
    show(session, session.agents["1"])
    out = capsys.readouterr().out
    assert "  3 task     Square 12\n  4 reply    ● calculate 12 * 12\n  5 results  144\n" in out
    assert "✓ main  done" in out and "└─ ✓ 2  Halve 90" in out
