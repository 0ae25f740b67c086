"""The network thread, which connects to the broker again and again until the agent ends."""

from __future__ import annotations

import logging
import threading
import time

from edgepc_device.agent.transports.mqtt.client import explain
from edgepc_device.agent.transports.mqtt.link import Exchange, Link
from edgepc_device.agent.transports.mqtt.terms import Offer

log = logging.getLogger(__name__)

# All in seconds.
FIRST_PAUSE = 1.0  # between attempts to connect. It doubles up to the longest
LONGEST_PAUSE = 30.0
FAREWELL = 2.0  # for the last replies, when the agent ends
SHORT_LIFE = 5.0  # of a connection that something keeps ending

SUSPICIOUS_LIVES = 3  # short ones in a row


class Network:
    def __init__(self, exchange: Exchange) -> None:
        self.failure: Exception | None = None  # what ended the thread, if it has died
        self._exchange = exchange
        self._stopping = threading.Event()
        self._trouble = ""
        self._short_lives = 0
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._exchange.stop_at = time.monotonic() + FAREWELL
        self._stopping.set()
        self._exchange.outbox.bell.ring()
        self._thread.join(FAREWELL + 1)  # It may be waiting for a name server, which nothing interrupts.

    def _run(self) -> None:
        pause = FIRST_PAUSE
        try:
            while not self._stopping.is_set():
                if self._connect_and_serve():
                    pause = FIRST_PAUSE
                self._stopping.wait(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        except Exception as error:
            self.failure = error
            self._exchange.inbox.bell.ring()
        finally:
            self._exchange.outbox.bell.close()

    def _connect_and_serve(self) -> bool:
        """Make offers until the broker takes one, and serve that connection. Whether it took any."""
        config = self._exchange.config
        offer: Offer | None = Offer.first(config)
        while offer and not self._stopping.is_set():
            begun = time.monotonic()
            link = None
            try:
                link = Link(self._exchange, offer)
                link.run()
                trouble = f"it refused the connection: {link.refusal}" if link.refusal else link.ending
            except (OSError, ValueError) as error:  # The second: a changed password file, or a bad packet.
                trouble = explain(error)
                if link is None or link.limits is None:
                    self._complain(trouble)
                    return False
            if link.limits:
                self._trouble = ""
                self._complain(trouble + self._advice(time.monotonic() - begun))
                return True
            offer = offer.after(link.refusal.value if link.refusal else None, config)
            if offer is None:
                self._complain(trouble)
        return False

    def _advice(self, life: float) -> str:
        self._short_lives = self._short_lives + 1 if life < SHORT_LIFE else 0
        if self._short_lives < SUSPICIOUS_LIVES:
            return ""
        return (
            f". If another agent has the client id {self._exchange.identity.client_id}, "
            "give each its own as mqtt.client_id"
        )

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble and not self._stopping.is_set():
            log.warning("no connection to %s (%s); trying again", self._exchange.config.broker, trouble)
        self._trouble = trouble
