"""Stopping cleanly on SIGTERM and Ctrl-C."""

import signal
import threading


def stop_on_signals() -> threading.Event:
    """The first signal sets the event; raising would lose the batch in hand. A second Ctrl-C ends the process."""
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if not stop.is_set():
            stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop
