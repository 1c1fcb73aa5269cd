"""Reliable Ctrl-C handling. Python discards a KeyboardInterrupt that is raised inside a finaliser."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class InterruptState:
    press_count: int = 0
    # False once calls have started: Ctrl-C is then only counted, so that it cannot interrupt their recording.
    should_raise: bool = True

    @property
    def was_pressed(self) -> bool:
        return self.press_count > 0


@contextmanager
def handle_interrupts(handled_press_count: int = 1) -> Iterator[InterruptState]:
    """After `handled_press_count` presses, the next one ends the process at once."""
    state = InterruptState()

    def handle_sigint(*_: object) -> None:
        state.press_count += 1
        if state.press_count >= handled_press_count:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if state.should_raise:
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield state
    finally:
        if not state.was_pressed:
            signal.signal(signal.SIGINT, previous_handler)
