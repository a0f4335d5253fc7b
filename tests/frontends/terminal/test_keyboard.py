import os
import tty

import pytest
from prompt_toolkit.keys import Keys

from forkcli.frontends.terminal.screen.keyboard import Keyboard


@pytest.fixture
def press():
    outer, inner = os.openpty()
    tty.setraw(inner)
    with os.fdopen(inner) as terminal:
        keyboard = Keyboard(terminal)

        def press(data):
            os.write(outer, data.encode())
            while not (keys := keyboard.read_keys()):
                pass
            return [(key.key, key.data) for key in keys]

        yield press
    os.close(outer)


def test_lines_that_arrive_together_are_one_paste(press):
    assert press("/new\r\tsecond\r") == [(Keys.BracketedPaste, "/new\r\tsecond\r")]


def test_a_line_typed_ahead_keeps_its_enter(press):
    assert press("hi\r") == [("h", "h"), ("i", "i"), (Keys.Enter, "\r")]


def test_typing_right_after_enter_is_not_a_paste(press):
    assert press("\rx") == [(Keys.Enter, "\r"), ("x", "x")]


def test_keys_that_are_not_text_are_never_a_paste(press):
    assert [key for key, _ in press("\r\x1b[B\r")] == [Keys.Enter, Keys.Down, Keys.Enter]


def test_csi_u_keys_are_the_usual_ones(press):
    assert press("\x1b[13;2u") == [(Keys.ControlJ, "\n")]
    assert press("a\x1b[32;2u\x1b[99;5u") == [("a", "a"), (" ", " "), (Keys.ControlC, "\x03")]
