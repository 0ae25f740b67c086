"""The agent's one loop: it sleeps until a message comes, a timer is due, or it is told to stop."""

from __future__ import annotations

import math
import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from edgepc_device.agent.watchdog import Watchdog
from edgepc_device.stream.saving import Saver

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Transport(Protocol):
    @property
    def due(self) -> float:
        """The monotonic time at which there is work even if no message comes."""

    def fileno(self) -> int:
        """A descriptor that is readable when there is work."""

    def pump(self) -> bool:
        """Do a bounded piece of that work. False when there will be no more."""

    def close(self) -> None: ...


def seconds_until(due: float) -> float | None:
    """A monotonic time as a timeout for `select`."""
    return None if due == math.inf else max(due - time.monotonic(), 0)


@contextmanager
def stop_signal() -> Iterator[int]:
    """A descriptor that SIGTERM, SIGINT and SIGHUP make readable, so that none lands inside an update."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda *_: None) for number in numbers}
    wakeup = signal.set_wakeup_fd(writable)
    try:
        yield readable
    finally:
        signal.set_wakeup_fd(wakeup)
        for number, handler in previous.items():
            signal.signal(number, handler)
        os.close(readable)
        os.close(writable)


def serve(transport: Transport, saver: Saver, stop: int) -> None:
    watchdog = Watchdog()
    watchdog.notify("READY=1")
    try:
        while True:
            timeout = seconds_until(min(saver.due, watchdog.due, transport.due))
            ready, _, _ = select.select([stop, transport.fileno()], [], [], timeout)
            if stop in ready:
                break
            has_work = bool(ready) or time.monotonic() >= transport.due
            if has_work and not transport.pump():
                break
            saver.tick()
            watchdog.tick()
    finally:
        watchdog.notify("STOPPING=1")
        transport.close()
