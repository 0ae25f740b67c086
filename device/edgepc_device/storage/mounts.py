"""Whether a folder is kept in memory, where a sync succeeds and a power cut still takes everything."""

from __future__ import annotations

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mountinfo")  # proc_pid_mountinfo(5) describes it
IN_MEMORY = frozenset({"tmpfs", "ramfs", "devtmpfs", "rootfs"})


def is_in_memory(folder: Path) -> bool:
    """False also where that cannot be known, as on a system other than Linux."""
    kind, options = _file_system(folder)
    # A read-only root is often made writable by an overlay, whose upper layer takes the writes.
    upper = re.search(r"(?:^|,)upperdir=([^,]+)", options)
    if kind == "overlay" and upper:
        kind, _ = _file_system(Path(upper[1]))
    return kind in IN_MEMORY


def _file_system(folder: Path) -> tuple[str, str]:
    """The type and the options of the file system that holds a folder."""
    try:
        device = folder.stat().st_dev
        mounts = MOUNTS.read_text(errors="replace")
    except OSError:
        return "", ""
    for line in mounts.splitlines():
        place, _, description = line.partition(" - ")
        _id, _parent, number, *_ = place.split(" ")
        if number == f"{os.major(device)}:{os.minor(device)}":
            kind, _source, options = description.split(" ", 2)
            return kind, options
    return "", ""
