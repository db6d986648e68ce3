"""A cumulative counter over a window."""

from pytest_readiness.model.findings import Cause, Finding, Unread

_CEILINGS = frozenset(2**bits - 1 for bits in (16, 32, 64))


def increase(start: int | Unread, end: int | Unread, what: str) -> int | Unread:
    """A counter that went back, or that has stopped at its ceiling, does not show a quiet window."""
    if isinstance(start, Unread) or isinstance(end, Unread):
        return start if isinstance(start, Unread) else end
    if end < start:
        return Unread(Finding(Cause.UNREADABLE, "a counter was reset in the idle window", f"{what}: {start} to {end}"))
    if end == start and end in _CEILINGS:
        advice = "It counted errors until it was full. Reset the GPU, then run again."
        return Unread(Finding(Cause.UNREADABLE, "a counter is stuck at its ceiling", f"{what}: {end}", advice=advice))
    return end - start
