import contextlib
import os
import select
import selectors
import socket

from forkcli.cli.common.event_loop import EACH_TURN, KeysFirstSelector


def test_a_key_passes_the_waiting_sockets_and_each_of_those_has_its_turn():
    with contextlib.ExitStack() as stack, KeysFirstSelector() as selector:
        keyboard, terminal = (stack.enter_context(os.fdopen(each, "r+b", 0)) for each in os.openpty())
        selector.register(terminal, selectors.EVENT_READ, "key")
        for number in range(3 * EACH_TURN):
            ours, theirs = map(stack.enter_context, socket.socketpair())
            theirs.send(b"x")
            selector.register(ours, selectors.EVENT_READ, number)
        turn = lambda: [key.data for key, _ in selector.select(0)]
        first = turn()
        keyboard.write(b"\n")
        select.select([terminal], [], [])
        second, third = turn(), turn()
        assert second[0] == third[0] == "key" and sorted(first + second[1:] + third[1:]) == list(range(3 * EACH_TURN))
