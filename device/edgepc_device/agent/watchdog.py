"""Telling systemd that the agent is ready and alive, as sd_notify(3) describes."""

from __future__ import annotations

import logging
import math
import os
import socket
import time

log = logging.getLogger(__name__)


class Watchdog:
    """Does nothing unless systemd has asked for it through the environment."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        limit = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6 if ours and address else 0
        self._interval = limit / 2 or math.inf  # half, as sd_watchdog_enabled(3) advises
        self.due = time.monotonic() + self._interval

    def notify(self, text: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(text.encode(), self._address)
        except OSError as error:
            log.warning("cannot reach systemd: %s", error)

    def tick(self) -> None:
        """Call this from the loop that answers, so that the pings stop when that loop hangs."""
        if (now := time.monotonic()) >= self.due:
            self.due = now + self._interval
            self.notify("WATCHDOG=1")
