"""When the state is written: only after a change, at most once an interval, and beside the replies."""

from __future__ import annotations

import logging
import math
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgepc_device.learning.state import State
    from edgepc_device.storage.learner import StoredLearner

log = logging.getLogger(__name__)


class Saver:
    """Times are monotonic, so setting the clock does not move them."""

    def __init__(self, learner: StoredLearner, interval: float) -> None:
        self._learner, self._interval = learner, interval
        self.due = math.inf  # when `tick` has work
        self._changes = self._saved_changes = 0
        self._saved_updates = learner.updates
        self._error: str | None = None
        self._writer: threading.Thread | None = None

    def changed(self, *, urgent: bool = False) -> None:
        if self._learner.folder is None:
            return
        self._changes += 1
        if urgent or self.due == math.inf:
            self.due = time.monotonic() + (0 if urgent else self._interval)

    def tick(self) -> None:
        """Start a save in the background, if one is due."""
        now = time.monotonic()
        if now < self.due:
            return
        if self._writer and self._writer.is_alive():
            self.due = now + min(self._interval, 0.1)
        elif self._changes == self._saved_changes:
            self.due = math.inf
        else:
            self.due = now + self._interval  # also if nothing else changes, since this save may fail
            self._writer = threading.Thread(
                target=self._write, args=(self._learner.snapshot(), self._changes)
            )
            self._writer.start()

    def save(self) -> None:
        """Save now. The state is durable if this returns."""
        if self._learner.folder is None:
            raise ValueError("there is nowhere to save: start the agent with --state DIR")
        self._wait()
        self._write(self._learner.snapshot(), self._changes)
        if self._error:
            raise ValueError(self._error)

    def finish(self) -> bool:
        """Save what is left. Whether everything is on disk."""
        self._wait()
        if self._changes != self._saved_changes:
            self._write(self._learner.snapshot(), self._changes)
        return self._changes == self._saved_changes

    def status(self) -> dict[str, Any]:
        return {"saved": self._saved_updates, "save_error": self._error}

    def _wait(self) -> None:
        if self._writer:
            self._writer.join()

    def _write(self, snapshot: State, changes: int) -> None:
        folder = self._learner.folder
        assert folder is not None
        try:
            folder.write(snapshot)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            self._error = f"cannot save to {folder.path}: {cause}. The last good state is kept."
            log.error("%s", self._error)
            return
        if self._error:
            log.info("saving to %s works again", folder.path)
        self._error, self._saved_changes, self._saved_updates = None, changes, snapshot.updates
