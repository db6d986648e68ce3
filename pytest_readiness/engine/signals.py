"""The signals that end a run in good order: its jobs are stopped and its reports written."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def handling_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Under nohup, SIGHUP stays ignored."""
    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if (usual := signal.getsignal(number)) is not signal.SIG_IGN or number is not signal.SIGHUP:
                signal.signal(number, handler)
                handlers.callback(signal.signal, number, usual)
        yield
