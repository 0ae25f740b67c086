"""Two small things that both threads use: a way to wake the other, and the counts of what was lost."""

from __future__ import annotations

import logging
import socket
import threading
from contextlib import suppress

log = logging.getLogger(__name__)

RINGS_AT_ONCE = 1 << 16


class Bell:
    """A descriptor for `select`, which any thread can make readable."""

    def __init__(self) -> None:
        self._ear, self._clapper = socket.socketpair()
        self._ear.setblocking(False)
        self._clapper.setblocking(False)

    def fileno(self) -> int:
        return self._ear.fileno()

    def ring(self) -> None:
        with suppress(OSError):  # It is ringing already, or nobody listens any more.
            self._clapper.send(b".")

    def silence(self) -> None:
        with suppress(BlockingIOError):
            self._ear.recv(RINGS_AT_ONCE)

    def close(self) -> None:
        self._clapper.close()
        self._ear.close()


class Losses:
    """The two dictionaries are part of the agent's status."""

    def __init__(self) -> None:
        self.dropped = {"in": 0, "out": 0}
        self.risks = {"sessions_lost": 0, "unsaved": 0}
        self._lock = threading.Lock()

    def drop(self, direction: str, cause: str) -> None:
        self._count(self.dropped, direction, f"dropped a message ({direction}): {cause}")

    def risk(self, name: str, event: str) -> None:
        self._count(self.risks, name, event)

    def _count(self, counts: dict[str, int], name: str, event: str) -> None:
        with self._lock:
            counts[name] += 1
            count = counts[name]
        if count.bit_count() == 1:  # At powers of two, so that a flood does not flood the log.
            log.warning("%s (%d so far)", event, count)
