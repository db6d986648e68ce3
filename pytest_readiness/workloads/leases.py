"""No node is ever in two loads of one run at once."""

import threading
from collections.abc import Collection


class Leases:
    def __init__(self) -> None:
        self._held: set[str] = set()
        self._changed = threading.Condition()

    def acquire(self, nodes: Collection[str]) -> None:
        """Takes all the nodes at once or waits, so that two loads cannot each hold what the other needs."""
        with self._changed:
            self._changed.wait_for(lambda: self._held.isdisjoint(nodes))
            self._held.update(nodes)

    def release(self, nodes: Collection[str]) -> None:
        with self._changed:
            self._held.difference_update(nodes)
            self._changed.notify_all()
