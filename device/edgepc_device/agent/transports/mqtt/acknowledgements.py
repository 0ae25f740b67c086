"""When the broker may forget a QoS 1 message: once all that it changed is on disk."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from edgepc_device.agent.transports.mqtt.inbox import Account, Delivery
from edgepc_device.agent.transports.mqtt.shared import Losses
from edgepc_device.stream.saving import Saver

# A late label cannot be learned again after a restart, which empties the history. So it is saved this soon.
LATE_LABEL_SECONDS = 1.0


class _Held(NamedTuple):
    account: Account
    packet_id: int
    changes: int  # the saver's count that must be on disk first


class Acknowledgements:
    """They go out in the order of the messages, as MQTT demands. One that waits holds up the rest."""

    def __init__(self, saver: Saver, window: int, losses: Losses) -> None:
        self._saver = saver
        self._most_held = max(window // 2, 1)  # The other half can arrive while the save is under way.
        self._losses = losses
        self._held: deque[_Held] = deque()

    def hold(self, delivery: Delivery, *, until_saved: bool, is_late_label: bool = False) -> None:
        if not delivery.packet_id:
            return
        changes = self._saver.changes if until_saved else 0
        self._held.append(_Held(delivery.account, delivery.packet_id, changes))
        if is_late_label:
            self._saver.hurry(changes, LATE_LABEL_SECONDS)

    def release(self, *, even_unsaved: bool) -> None:
        """Pass on those that are safe, and bring the next save forward if too many are left."""
        held = self._held
        while held:
            if held[0].changes > self._saver.saved_changes:
                if not even_unsaved:
                    break
                self._losses.risk("unsaved", "acknowledged a message that could not be saved")
            first = held.popleft()
            first.account.to_acknowledge.append(first.packet_id)
        if len(held) >= self._most_held:
            self._saver.hurry(held[0].changes)
