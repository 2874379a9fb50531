"""A pty that stands in for the user's terminal on the job's stdout and stderr."""

import fcntl
import os
import termios
from contextlib import suppress

_OUTPUT_MODES = 1


def open_stand_in(terminal: int) -> tuple[int, int]:
    """A pty's two ends, like `terminal` but passing bytes unchanged: the real one translates line ends."""
    master, slave = os.openpty()
    modes = termios.tcgetattr(terminal)
    modes[_OUTPUT_MODES] &= ~termios.OPOST
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    copy_size(terminal, slave)
    return master, slave


def copy_size(terminal: int, stand_in: int) -> None:
    with suppress(OSError):
        fcntl.ioctl(stand_in, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))


class ModeMirror:
    """curses sets the keyboard's modes through stdout, so they must be passed on to where the keys come from."""

    def __init__(self, stand_in: int, terminal: int) -> None:
        self._stand_in, self._terminal = stand_in, terminal
        self._modes = termios.tcgetattr(stand_in)
        self._translation = termios.tcgetattr(terminal)[_OUTPUT_MODES] & termios.OPOST

    def update(self) -> None:
        copy_size(self._terminal, self._stand_in)
        with suppress(termios.error):
            modes = termios.tcgetattr(self._stand_in)
            if modes != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_MODES] |= self._translation
                termios.tcsetattr(self._terminal, termios.TCSANOW, modes)
